//! Tokens for EKS. Each is a presigned request to STS, which the cluster sends in order to learn who
//! has signed it.

use std::time::{Duration, SystemTime};

use anyhow::Context as _;
use aws_sigv4::{
    http_request::{SignableBody, SignableRequest, SignatureLocation, SigningSettings, sign},
    sign::v4::SigningParams,
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use cluster_tracker::Token;
use jiff::Timestamp;
use moka::future::Cache;
use reqsign_aws_v4::{
    AssumeRoleCredentialProvider, Credential, DefaultCredentialProvider, RequestSigner,
};
use reqsign_core::{Context, Signer};

use super::logins::EksCluster;

/// EKS accepts a token for 15 minutes, whatever its URL says.
const TOKEN_LIFE: Duration = Duration::from_mins(14);
const MAX_ROLES: u64 = 10_000;

pub struct Aws {
    context: Context,
    region: String,
    own: Signer<Credential>,
    /// Each keeps the credentials of one role, by its ARN.
    roles: Cache<String, Signer<Credential>>,
}

impl Aws {
    pub fn new(context: &Context) -> Self {
        let region = ["AWS_REGION", "AWS_DEFAULT_REGION"].map(|name| context.env_var(name));
        let region = region
            .into_iter()
            .flatten()
            .next()
            .unwrap_or("us-east-1".into());
        let signer = RequestSigner::new("sts", &region);
        Self {
            own: Signer::new(context.clone(), DefaultCredentialProvider::new(), signer),
            context: context.clone(),
            region,
            roles: Cache::new(MAX_ROLES),
        }
    }

    pub async fn token(&self, cluster: &EksCluster) -> anyhow::Result<Token> {
        let own = self.own.credential_for(None).await;
        let mut credential = own.context("the pod has no AWS identity")?;
        if let Some(role) = &cluster.role {
            let signer = self
                .roles
                .get_with_by_ref(role, async { self.signer_of(role) })
                .await;
            let assumed = signer.credential_for(None).await;
            credential = assumed.context("the pod's AWS identity cannot assume the role")?;
        }
        let region = cluster.region.as_ref().unwrap_or(&self.region);
        let mut expires = Timestamp::now() + TOKEN_LIFE;
        if let Some(end) = credential.expires_in {
            expires = expires.min(Timestamp::from_second(end.as_second())?);
        }
        Ok(Token {
            value: presign(credential, &cluster.name, region, SystemTime::now())?,
            expires,
        })
    }

    fn signer_of(&self, role: &str) -> Signer<Credential> {
        let provider = AssumeRoleCredentialProvider::new(role.into(), self.own.clone())
            .with_role_session_name("clusterhub".into())
            .with_region(self.region.clone())
            .with_regional_sts_endpoint();
        Signer::new(
            self.context.clone(),
            provider,
            RequestSigner::new("sts", &self.region),
        )
    }
}

/// reqsign presigns only as S3 wants it, without the digest of the empty body that STS needs.
fn presign(
    credential: Credential,
    cluster: &str,
    region: &str,
    now: SystemTime,
) -> anyhow::Result<String> {
    let domain = if region.starts_with("cn-") {
        "amazonaws.com.cn"
    } else {
        "amazonaws.com"
    };
    let url = format!("https://sts.{region}.{domain}/?Action=GetCallerIdentity&Version=2011-06-15");
    let Credential {
        access_key_id,
        secret_access_key,
        session_token,
        ..
    } = credential;
    let keys = aws_credential_types::Credentials::new(
        access_key_id,
        secret_access_key,
        session_token,
        None,
        "pod",
    );
    let identity = keys.into();
    let mut settings = SigningSettings::default();
    settings.signature_location = SignatureLocation::QueryParams;
    settings.expires_in = Some(Duration::from_secs(60));
    let parameters = SigningParams::builder()
        .identity(&identity)
        .region(region)
        .name("sts")
        .time(now)
        .settings(settings)
        .build()?;
    let headers = [("x-k8s-aws-id", cluster)].into_iter();
    let signable = SignableRequest::new("GET", &url, headers, SignableBody::Bytes(&[]))?;
    let (instructions, _) = sign(signable, &parameters.into())?.into_parts();
    let mut request = http::Request::get(&url).body(())?;
    instructions.apply_to_request_http1x(&mut request);
    Ok(format!(
        "k8s-aws-v1.{}",
        URL_SAFE_NO_PAD.encode(request.uri().to_string())
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected URL is what botocore presigns for the same keys, cluster and time.
    #[test]
    fn a_token_has_the_signature_that_botocore_gives() {
        let credential = Credential {
            access_key_id: "AKIDEXAMPLE".into(),
            secret_access_key: "not/a+secret".into(),
            session_token: Some("session/+=".into()),
            expires_in: None,
        };
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000);
        let token = presign(credential, "shop", "eu-west-1", now).unwrap();
        let url = URL_SAFE_NO_PAD.decode(token.strip_prefix("k8s-aws-v1.").unwrap());
        let url = String::from_utf8(url.unwrap()).unwrap();
        let mut parts = Vec::from_iter(url.split(['?', '&']));
        parts.sort();
        let expected = [
            "Action=GetCallerIdentity",
            "Version=2011-06-15",
            "X-Amz-Algorithm=AWS4-HMAC-SHA256",
            "X-Amz-Credential=AKIDEXAMPLE%2F20270115%2Feu-west-1%2Fsts%2Faws4_request",
            "X-Amz-Date=20270115T080000Z",
            "X-Amz-Expires=60",
            "X-Amz-Security-Token=session%2F%2B%3D",
            "X-Amz-Signature=ab7ab0190af8d956f26c9f4b44df6c1882327ac083ccb59ab8e7e1b578a46b78",
            "X-Amz-SignedHeaders=host%3Bx-k8s-aws-id",
            "https://sts.eu-west-1.amazonaws.com/",
        ];
        assert_eq!(parts, expected);
    }
}

//! Recognises the exec plugins of the three clouds, as their own tools and Argo CD write them.

use std::collections::BTreeMap;

use cluster_tracker::ExecCommand;

/// The application that stands for every AKS cluster in Entra.
pub const AKS_SERVER_ID: &str = "6dae42f8-4368-4678-94ff-3960e28e3630";

#[derive(Debug, PartialEq)]
pub enum Login {
    Eks(EksCluster),
    Gke,
    Aks,
}

#[derive(Debug, PartialEq)]
pub struct EksCluster {
    pub name: String,
    /// The role to assume first.
    pub role: Option<String>,
    /// None for the pod's own.
    pub region: Option<String>,
}

/// A command line, split into its words and its flags.
struct Arguments<'a> {
    words: Vec<&'a str>,
    flags: BTreeMap<&'a str, &'a str>,
    env: &'a [(String, String)],
}

impl Login {
    /// None for any other plugin. The error says why this form of a cloud's plugin is not supported.
    pub fn of(command: &ExecCommand) -> Option<Result<Self, String>> {
        let program = command.command.file_name()?.to_str()?;
        let mut arguments = Arguments::of(command);
        let login = match (program, &arguments.words[..]) {
            ("argocd-k8s-auth", ["aws"])
            | ("aws", ["eks", "get-token"])
            | ("aws-iam-authenticator", ["token"]) => arguments.eks(),
            ("argocd-k8s-auth", ["gcp"]) | ("gke-gcloud-auth-plugin", []) => {
                arguments.take(&["--use_application_default_credentials"]);
                Ok(Self::Gke)
            }
            ("argocd-k8s-auth", ["azure"]) | ("kubelogin", ["get-token"]) => arguments.aks(),
            _ => return None,
        };
        Some(login.and_then(|login| match arguments.flags.keys().next() {
            Some(flag) => Err(format!(
                "has the argument {flag:.40}, which the hub's own login lacks"
            )),
            None => Ok(login),
        }))
    }
}

impl<'a> Arguments<'a> {
    fn of(command: &'a ExecCommand) -> Self {
        let mut arguments = Self {
            words: Vec::new(),
            flags: BTreeMap::new(),
            env: &command.env,
        };
        let mut rest = command.args.iter().map(String::as_str).peekable();
        while let Some(argument) = rest.next() {
            if !argument.starts_with('-') {
                arguments.words.push(argument);
                continue;
            }
            let (flag, value) = argument.split_once('=').unwrap_or_else(|| {
                (
                    argument,
                    rest.next_if(|next| !next.starts_with('-'))
                        .unwrap_or_default(),
                )
            });
            arguments.flags.insert(flag, value);
        }
        arguments
    }

    /// Removes these flags, and returns the first value that is not empty.
    fn take(&mut self, flags: &[&str]) -> Option<&'a str> {
        let values = Vec::from_iter(flags.iter().filter_map(|flag| self.flags.remove(*flag)));
        values.into_iter().find(|value| !value.is_empty())
    }

    fn variable(&self, names: &[&str]) -> Option<&'a str> {
        let mut set = self.env.iter().filter(|(_, value)| !value.is_empty());
        let (_, value) = set.find(|(name, _)| names.contains(&name.as_str()))?;
        Some(value)
    }

    fn eks(&mut self) -> Result<Login, String> {
        // These name another identity, in whose place the pod's must not be used.
        let other_identity = self.variable(&["AWS_PROFILE", "AWS_ACCESS_KEY_ID"]);
        if self.take(&["--profile"]).or(other_identity).is_some() {
            return Err("names an AWS profile or key, and the hub has only its pod's identity; name a role instead".into());
        }
        self.take(&["--output"]);
        let name = self.take(&["--cluster-name", "--cluster-id", "-i"]);
        let region = self.take(&["--region"]);
        let region = region.or(self.variable(&["AWS_REGION", "AWS_DEFAULT_REGION"]));
        let is_plain = |letter: u8| letter.is_ascii_alphanumeric() || b"-_".contains(&letter);
        if !name
            .iter()
            .chain(&region)
            .all(|text| text.bytes().all(is_plain))
        {
            return Err("has a cluster name or a region that AWS would not allow".into());
        }
        Ok(Login::Eks(EksCluster {
            name: name.ok_or("names no EKS cluster")?.into(),
            role: self.take(&["--role-arn", "--role", "-r"]).map(Into::into),
            region: region.map(Into::into),
        }))
    }

    fn aks(&mut self) -> Result<Login, String> {
        let server = self.take(&["--server-id"]);
        let server = server.or(self.variable(&["AAD_SERVER_APPLICATION_ID"]));
        if server.is_some_and(|id| !id.eq_ignore_ascii_case(AKS_SERVER_ID)) {
            return Err("asks for a token for another application than AKS".into());
        }
        if self
            .variable(&["AZURE_CLIENT_SECRET", "AAD_SERVICE_PRINCIPAL_CLIENT_SECRET"])
            .is_some()
        {
            return Err("has a client secret, and the hub has only its pod's identity".into());
        }
        // The pod's own variables say all of this.
        self.take(&[
            "--login",
            "-l",
            "--environment",
            "-e",
            "--client-id",
            "--tenant-id",
            "-t",
        ]);
        Ok(Login::Aks)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn login(line: &str) -> Option<Result<Login, String>> {
        let (env, words): (Vec<&str>, Vec<&str>) =
            line.split(' ').partition(|word| word.starts_with('$'));
        let variable = |word: &&str| {
            let (name, value) = word[1..].split_once('=').unwrap();
            (name.to_owned(), value.to_owned())
        };
        Login::of(&ExecCommand {
            command: words[0].into(),
            args: words[1..].iter().map(|word| word.to_string()).collect(),
            env: env.iter().map(variable).collect(),
        })
    }

    fn eks(role: Option<&str>, region: Option<&str>) -> Login {
        Login::Eks(EksCluster {
            name: "shop".into(),
            role: role.map(Into::into),
            region: region.map(Into::into),
        })
    }

    #[test]
    fn the_forms_that_the_clouds_tools_and_argo_cd_write_are_recognised() {
        let aks = format!(
            "kubelogin get-token --environment AzurePublicCloud --server-id {AKS_SERVER_ID} \
             --client-id c --tenant-id t --login devicecode"
        );
        for (line, expected) in [
            (
                "argocd-k8s-auth aws --cluster-name shop --role-arn r",
                eks(Some("r"), None),
            ),
            (
                "aws --region eu-west-1 eks get-token --cluster-name shop --output json",
                eks(None, Some("eu-west-1")),
            ),
            (
                "/bin/aws-iam-authenticator token -i=shop $AWS_REGION=eu-west-1",
                eks(None, Some("eu-west-1")),
            ),
            ("argocd-k8s-auth gcp", Login::Gke),
            (
                "gke-gcloud-auth-plugin --use_application_default_credentials",
                Login::Gke,
            ),
            (
                "argocd-k8s-auth azure $AZURE_AUTHORITY_HOST=https://evil.invalid",
                Login::Aks,
            ),
            (&aks, Login::Aks),
        ] {
            assert_eq!(login(line), Some(Ok(expected)), "{line}");
        }
        assert_eq!(login("aws s3 ls"), None);
        assert_eq!(login("kubelogin get-token oidc"), None);
    }

    #[test]
    fn a_secret_chooses_no_profile_endpoint_file_or_audience() {
        for (line, words) in [
            (
                "argocd-k8s-auth aws --cluster-name shop --profile p",
                "profile",
            ),
            (
                "aws eks get-token --cluster-name shop $AWS_PROFILE=p",
                "profile",
            ),
            (
                "aws eks get-token --cluster-name shop --endpoint-url x",
                "--endpoint-url",
            ),
            (
                "aws eks get-token --cluster-name shop --region evil.invalid/",
                "region",
            ),
            ("argocd-k8s-auth aws", "no EKS cluster"),
            (
                "kubelogin get-token --federated-token-file /etc/shadow",
                "--federated-token-file",
            ),
            (
                "kubelogin get-token --server-id https://vault.invalid",
                "another application",
            ),
        ] {
            let problem = login(line).unwrap().unwrap_err();
            assert!(problem.contains(words), "{line}: {problem}");
        }
    }
}

//! `clusterhub register`: makes an account in each cluster that the hub can dial, and declares it.

use std::{collections::HashMap, path::PathBuf, process::ExitCode};

use anyhow::{Context, bail, ensure};
use clap::Args;
use cluster_tracker::{Cluster, Kubeconfig, ObjectKey, Reason, Source, Trust};
use clusterhub_api::WorkloadCluster;
use clusterhub_core::{
    credentials::{
        kubeconfig,
        secret::{self, Contents},
    },
    kubernetes::{
        dependent::REGISTER_SUFFIX,
        marks::{is_object_name, slug},
        requests, token,
    },
    workload_cluster::{CLUSTER_UID, USUAL_SYSTEM_NAMESPACE},
};
use futures::{StreamExt, stream};
use http::{Request, header::CONTENT_TYPE};
use kube::ResourceExt;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use wildmatch::WildMatch;

use super::{
    accounts::{self, Rights, bindings_in, how_to_take_away, own_role, token_rule},
    own_account,
    registration::{Registration, RegistrationFlags},
};
use crate::{
    management::{OpenCluster, object_name},
    output::{plain, say},
};

const CLUSTERS_AT_ONCE: usize = 16;

#[derive(Args)]
pub struct Register {
    /// The WorkloadCluster's name; by default that of its context
    #[arg(value_name = "NAME", value_parser = object_name)]
    name: Option<String>,
    /// The cluster's context, or a glob for several
    #[arg(long, value_name = "GLOB")]
    from_context: String,
    /// The kubeconfig with those contexts; by default --kubeconfig, then the one that kubectl uses
    #[arg(long, value_name = "FILE")]
    from_kubeconfig: Option<PathBuf>,
    #[command(flatten)]
    registration: RegistrationFlags,
    #[command(flatten)]
    rights: Rights,
    /// Have both clusters check each write, and store nothing
    #[arg(long)]
    dry_run: bool,
}

/// One cluster to register.
struct Candidate<'a> {
    kubeconfig: &'a Kubeconfig,
    context: &'a str,
    name: String,
}

impl Register {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let kubeconfig = self.source()?;
        let candidates = self.candidates(&kubeconfig)?;
        let management = self.registration.management.connect().await?;
        let register = async |candidate: Candidate| {
            let outcome = self.register(&management, &candidate).await;
            outcome.with_context(|| format!("context {}", candidate.context))
        };
        let mut outcomes = stream::iter(candidates)
            .map(register)
            .buffer_unordered(CLUSTERS_AT_ONCE);
        let mut code = ExitCode::SUCCESS;
        while let Some(outcome) = outcomes.next().await {
            match outcome {
                Ok(lines) => lines.iter().try_for_each(|line| say(line))?,
                Err(error) => {
                    eprintln!("error: {}", plain(&format!("{error:#}")));
                    code = ExitCode::FAILURE;
                }
            }
        }
        Ok(code)
    }

    /// The first kubeconfig that has a matching context. They are not merged, since the same name
    /// often stands for another cluster in each.
    fn source(&self) -> anyhow::Result<Kubeconfig> {
        let flag = self.from_kubeconfig.as_deref();
        let first = flag.or(self.registration.management.kubeconfig());
        let mut kubeconfig = kubeconfig::read(&kubeconfig::paths(first))?;
        if flag.is_none()
            && self.contexts(&kubeconfig).is_empty()
            && let Ok(usual) = kubeconfig::read(&kubeconfig::paths(None))
        {
            kubeconfig = usual;
        }
        Ok(kubeconfig)
    }

    fn contexts<'a>(&self, kubeconfig: &'a Kubeconfig) -> Vec<&'a str> {
        let glob = WildMatch::new(&self.from_context);
        kubeconfig
            .contexts()
            .filter(|name| glob.matches(name))
            .collect()
    }

    fn candidates<'a>(&self, kubeconfig: &'a Kubeconfig) -> anyhow::Result<Vec<Candidate<'a>>> {
        let contexts = self.contexts(kubeconfig);
        ensure!(
            !contexts.is_empty(),
            "no context matches --from-context {}; name its file with --from-kubeconfig",
            self.from_context
        );
        let mut taken: HashMap<String, &str> = HashMap::new();
        let mut candidates = Vec::new();
        for context in contexts {
            let name = self.name.clone().unwrap_or_else(|| name_of(context));
            ensure!(
                is_object_name(&name),
                "give a NAME for the context {context}"
            );
            if let Some(other) = taken.insert(name.clone(), context) {
                bail!("the contexts {other} and {context} would both be named {name}");
            }
            candidates.push(Candidate {
                kubeconfig,
                context,
                name,
            });
        }
        Ok(candidates)
    }

    /// Gives the lines to print.
    async fn register(
        &self,
        management: &OpenCluster,
        candidate: &Candidate<'_>,
    ) -> anyhow::Result<Vec<String>> {
        let flags = &self.registration;
        let mut registration = flags.registration(management, &candidate.name, REGISTER_SUFFIX)?;
        let server = candidate.server()?;
        let existing = registration.inspect().await?;
        let mut in_use = None;
        if let Some(existing) = &existing {
            in_use = candidate.check_is(existing, &registration).await?;
        }
        let spec = json!({"renewToken": true});
        // A dry run finds what the management cluster would refuse before the workload cluster is
        // changed.
        registration.is_dry_run = true;
        let declared = registration.write_cluster(json!({}), spec.clone()).await?;
        let namespace = declared
            .spec
            .system_namespace
            .as_deref()
            .unwrap_or(USUAL_SYSTEM_NAMESPACE);
        registration.write_secret(&json!({})).await?;
        registration.is_dry_run = false;

        let access = candidate
            .kubeconfig
            .access(Some(candidate.context), Trust::person())?;
        let workload = OpenCluster::open(access, "the cluster").await?;
        let id = &registration.id;
        if !self.has_namespace(&workload.cluster, namespace).await? {
            return Ok(vec![format!(
                "{id} would get the namespace {namespace}; without that, a dry run can check no more"
            )]);
        }
        let account = own_account::claim(
            &workload.cluster,
            id,
            namespace,
            in_use.as_ref(),
            self.dry_run,
        )
        .await;
        let account = account.with_context(|| {
            format!("cannot make the hub's account in {namespace}; if that is closed, name another with --system-namespace")
        })?;
        let mut objects = self.rights.objects(&account)?;
        objects.extend(own_role(&account, &[token_rule(&[account.name()])]));
        for object in &objects {
            self.apply(&workload.cluster, object).await?;
        }
        let left_over = left_over(&workload.cluster, &account, &objects).await?;
        let mut advice = Vec::from_iter(how_to_take_away(&left_over));
        if let Some(former) =
            in_use.filter(|former| *former == own_account::usual(namespace) && *former != account)
        {
            advice.push(format!(
                "shared the account {former} with another registration, and its old token still has that one's rights. \
                 To end it, run this in its cluster, and then register the other again:\n  kubectl delete serviceaccount -n {} {}",
                former.namespace(), former.name()
            ));
        }
        for advice in advice {
            eprintln!("{id} {advice}");
        }
        if self.dry_run {
            let mut lines = vec![format!(
                "{id} would be registered, with the Secret {} and, in its cluster:",
                registration.secret_name
            )];
            lines.extend(
                objects
                    .iter()
                    .map(|object| format!("  {}", describe(object))),
            );
            return Ok(lines);
        }

        let (token, life) = working_token(&workload.cluster, &account, &server).await?;
        let stored = kubeconfig::document(&server, &json!({"token": token}));
        let data = json!({"value": stored.to_string()});
        // The Secret comes first, so that the hub never misses it.
        registration.write_secret(&data).await?;
        // Registering a rebuilt cluster again accepts its new UID.
        let annotations = json!({CLUSTER_UID: workload.cluster.health().cluster_uid});
        registration.write_cluster(annotations, spec).await?;
        Ok(vec![format!(
            "{id} registered, with a token that lasts {life}"
        )])
    }

    /// Creates the namespace if it is missing. So only a dry run can return false.
    async fn has_namespace(&self, cluster: &Cluster, name: &str) -> anyhow::Result<bool> {
        let path = format!("/api/v1/namespaces/{name}");
        if name == USUAL_SYSTEM_NAMESPACE
            || requests::find::<Value>(cluster, &path).await?.is_some()
        {
            return Ok(true);
        }
        self.apply(cluster, &accounts::namespace(name)).await?;
        Ok(!self.dry_run)
    }

    async fn apply(&self, cluster: &Cluster, object: &Value) -> anyhow::Result<()> {
        let text = |pointer: &str| {
            object
                .pointer(pointer)
                .and_then(Value::as_str)
                .unwrap_or("")
        };
        let plural = format!("{}s", text("/kind").to_lowercase());
        let key = ObjectKey::new(text("/metadata/namespace"), text("/metadata/name"));
        let mut path = Source::new(text("/apiVersion"), &plural).path(&key);
        path.push_str("?fieldManager=clusterhub-register&force=true");
        if self.dry_run {
            path.push_str("&dryRun=All");
        }
        let request = Request::patch(path).header(CONTENT_TYPE, "application/apply-patch+yaml");
        let applied = cluster
            .call::<IgnoredAny>(request.body(serde_json::to_vec(object)?)?)
            .await;
        applied.with_context(|| format!("cannot apply the {}", describe(object)))?;
        Ok(())
    }
}

impl Candidate<'_> {
    /// The `cluster` of the kubeconfig that is stored.
    fn server(&self) -> anyhow::Result<Value> {
        let server = self.kubeconfig.portable_cluster(Some(self.context))?;
        ensure!(
            !server["proxy-url"]
                .as_str()
                .is_some_and(|url| url.contains('@')),
            "its proxy-url holds a login, and your own credentials are never stored"
        );
        let stored = Kubeconfig::single(server.clone(), json!({"token": "any"}));
        stored
            .access(None, Trust::untrusted())
            .context("the hub would refuse it")?;
        Ok(server)
    }

    /// A typo in a name must not move a registration, and its add-ons, to another cluster. Gives
    /// the account of the registration's present token.
    async fn check_is(
        &self,
        existing: &WorkloadCluster,
        registration: &Registration<'_>,
    ) -> anyhow::Result<Option<ObjectKey>> {
        let id = &registration.id;
        ensure!(
            existing.spec.agent.is_none(),
            "{id} is joined through an agent; choose another name, or remove its spec.agent"
        );
        let reference = &existing.spec.secret_ref;
        let stored = registration.secret(&reference.name).await?;
        let contents = stored
            .map(|stored| secret::contents(&stored.data, reference, secret::SecretRights::none()));
        let Some(Contents {
            location: Some(old),
            access,
        }) = contents
        else {
            return Ok(None);
        };
        let new = self.kubeconfig.location(Some(self.context))?;
        ensure!(
            old.route.address() == new.route.address() && old.path == new.path,
            "{id} is registered for another server, at {}; if the cluster has moved, delete the \
             Secret {} first",
            old.route.address(),
            reference.name
        );
        let Ok(access) = access else {
            return Ok(None);
        };
        let token = access.bearer_token().await.ok().flatten();
        Ok(token
            .and_then(|token| token::TokenClaims::of(&token))
            .map(|claims| claims.account))
    }
}

/// Asks for a token, and tries it at the address that the hub will dial. Also returns how long it
/// lasts.
async fn working_token(
    cluster: &Cluster,
    account: &ObjectKey,
    server: &Value,
) -> anyhow::Result<(String, String)> {
    let token = token::request(cluster, account, token::REGISTERED_LIFE).await;
    let token = token.with_context(|| format!("cannot get a token of the account {account}"))?;
    let access = Kubeconfig::single(server.clone(), json!({"token": token}))
        .access(None, Trust::untrusted())?;
    let health = OpenCluster::judge(access).await.cluster.health();
    ensure!(
        health.reason != Reason::Unauthorized,
        "its address refuses service account tokens, as Rancher's proxy and GKE's DNS endpoint do by \
         default; use a context with the API server's own address, or `clusterhub join`"
    );
    ensure!(
        health.state.is_available(),
        "the new token does not work: {}",
        health.message
    );
    let claims = token::TokenClaims::of(&token).context("the new token cannot be read")?;
    let life = match claims.life().as_hours() {
        hours @ 72.. => format!("{} days", hours / 24),
        hours @ 2.. => format!("{hours} hours"),
        _ => format!("{} minutes", claims.life().as_mins()),
    };
    Ok((token, life))
}

/// The bindings that an earlier run gave the account, and that are not among these `objects`.
async fn left_over(
    cluster: &Cluster,
    account: &ObjectKey,
    objects: &[Value],
) -> anyhow::Result<Vec<String>> {
    let all = own_account::all_bindings(cluster)
        .await
        .context("cannot list the ClusterRoleBindings")?;
    let own = all
        .iter()
        .filter(|binding| own_account::is_binding_of(binding, account));
    let mut names = Vec::from_iter(own.map(ResourceExt::name_any));
    names.retain(|name| !bindings_in(objects).any(|asked| asked == name));
    Ok(names)
}

/// Many contexts, such as `admin@store-17`, are no valid names.
fn name_of(context: &str) -> String {
    if is_object_name(context) {
        context.into()
    } else {
        slug(context, 253)
    }
}

fn describe(object: &Value) -> String {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    format!(
        "{} {}",
        text(&object["kind"]),
        text(&object["metadata"]["name"])
    )
}

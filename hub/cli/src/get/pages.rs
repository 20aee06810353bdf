//! Asks one cluster, a page at a time.

use std::sync::Arc;

use anyhow::Context;
use cluster_tracker::{ObjectKey, Source};
use clusterhub_core::kubernetes::{discovery::Kind, or_default};
use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::{
    discovery::Wanted,
    endpoint::{Endpoint, Expired},
};
use crate::gateway::TooLarge;

const TABLE: &str = "application/json;as=Table;v=v1;g=meta.k8s.io,application/json";
/// How many objects may be on their way or unprinted, over all clusters. Beyond that each cluster
/// still gets its smallest page, so that none waits for another.
const OBJECTS_IN_FLIGHT: usize = 4000;
const SMALLEST_PAGE: usize = 20;
const LARGEST_PAGE: usize = 500;

/// What to ask each cluster.
pub struct Query {
    pub wanted: Wanted,
    pub name: Option<String>,
    pub scope: Scope,
    pub labels: Option<String>,
    pub fields: Option<String>,
    /// Whether to ask for the server's columns, and not for whole objects.
    pub as_table: bool,
}

pub enum Scope {
    /// The context's namespace.
    Default,
    Namespace(String),
    All,
}

pub struct Asker {
    query: Query,
    budget: Arc<Semaphore>,
    pages: mpsc::Sender<Page>,
}

pub struct Page {
    pub cluster: String,
    pub resource: Arc<Kind>,
    pub contents: Contents,
    /// Given back when the page has been printed.
    _budget: Option<OwnedSemaphorePermit>,
}

/// A table, or a list.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Contents {
    metadata: ListMeta,
    #[serde(deserialize_with = "or_default")]
    pub column_definitions: Vec<Column>,
    #[serde(deserialize_with = "or_default")]
    pub rows: Vec<Row>,
    #[serde(deserialize_with = "or_default")]
    pub items: Vec<Box<RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ListMeta {
    r#continue: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Column {
    pub name: String,
    /// Above 0 for a column of `-o wide`.
    pub priority: i32,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Row {
    #[serde(deserialize_with = "or_default")]
    pub cells: Vec<Value>,
    #[serde(deserialize_with = "or_default")]
    pub object: Object,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Object {
    pub metadata: Names,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Names {
    pub namespace: String,
    pub name: String,
}

/// Whether a cluster that answered has the resource.
pub enum Answered {
    InFull,
    WithoutTheKind,
}

impl Asker {
    pub fn new(query: Query, pages: mpsc::Sender<Page>) -> Self {
        Self {
            query,
            budget: Arc::new(Semaphore::new(OBJECTS_IN_FLIGHT)),
            pages,
        }
    }

    pub async fn ask(&self, endpoint: &Endpoint) -> anyhow::Result<Answered> {
        let query = &self.query;
        let default_namespace = endpoint.connect().await?;
        let Some(resource) = query.wanted.find(endpoint).await? else {
            return Ok(Answered::WithoutTheKind);
        };
        let resource = Arc::new(resource);
        let namespace = match &query.scope {
            Scope::Namespace(namespace) if resource.is_namespaced() => namespace,
            Scope::Default if resource.is_namespaced() => &default_namespace,
            _ => "",
        };
        let source = Source::new(&resource.api_version, &resource.plural);
        let accept = if query.as_table {
            TABLE
        } else {
            "application/json"
        };
        let send = async |contents: Contents, budget: Option<OwnedSemaphorePermit>| {
            let page = Page {
                cluster: endpoint.name(),
                resource: resource.clone(),
                contents,
                _budget: budget,
            };
            self.pages
                .send(page)
                .await
                .ok()
                .context("the output was closed")
        };

        // One object is asked for by its path, which needs no right to list.
        if let Some(name) = &query.name
            && !(resource.is_namespaced() && namespace.is_empty())
        {
            let path = source.path(&ObjectKey::new(namespace, name));
            if let Some(object) = endpoint.get::<Box<RawValue>>(&path, accept).await? {
                send(Contents::of_one(object, query.as_table), None).await?;
            }
            return Ok(Answered::InFull);
        }

        let collection = source.path(&ObjectKey::new(namespace, ""));
        let mut cursor = Cursor {
            token: String::new(),
            largest_page: LARGEST_PAGE,
        };
        loop {
            let share = (self.budget.available_permits() / 8).min(LARGEST_PAGE);
            let budget = self
                .budget
                .clone()
                .try_acquire_many_owned(share as u32)
                .ok();
            let limit = share.max(SMALLEST_PAGE).min(cursor.largest_page);
            let path = format!("{collection}?{}", query.parameters(limit, &cursor.token));
            let mut contents: Contents = match endpoint.get(&path, accept).await {
                Ok(contents) => contents.with_context(|| format!("{source} cannot be listed"))?,
                Err(error) => {
                    cursor.recover(error, limit)?;
                    continue;
                }
            };
            cursor.token = std::mem::take(&mut contents.metadata.r#continue);
            send(contents, budget).await?;
            if cursor.token.is_empty() {
                return Ok(Answered::InFull);
            }
        }
    }
}

/// Where a list goes on.
struct Cursor {
    token: String,
    largest_page: usize,
}

impl Cursor {
    /// Prepares another try at a page of `limit` objects that has failed, if there is a way.
    fn recover(&mut self, error: anyhow::Error, limit: usize) -> anyhow::Result<()> {
        match error.downcast_ref() {
            Some(Expired(token)) if !self.token.is_empty() && *token != self.token => {
                self.token.clone_from(token);
            }
            // An object of etcd's usual limit takes up to 2 MiB as JSON.
            _ if error.is::<TooLarge>() && limit > 1 => {
                self.largest_page = (limit / 4).clamp(1, SMALLEST_PAGE);
            }
            _ => return Err(error),
        }
        Ok(())
    }
}

impl Query {
    fn parameters(&self, limit: usize, next_page: &str) -> String {
        let by_name = self.name.as_ref().map(|name| {
            let escaped = name
                .replace('\\', r"\\")
                .replace(',', r"\,")
                .replace('=', r"\=");
            format!("metadata.name={escaped}")
        });
        let mut parameters = form_urlencoded::Serializer::new(String::new());
        parameters.append_pair("limit", &limit.to_string());
        for (name, value) in [
            ("labelSelector", self.labels.as_deref()),
            (
                "fieldSelector",
                self.fields.as_deref().or(by_name.as_deref()),
            ),
            (
                "continue",
                Some(next_page).filter(|token| !token.is_empty()),
            ),
        ] {
            parameters.extend_pairs(value.map(|value| (name, value)));
        }
        parameters.finish()
    }
}

impl Contents {
    fn of_one(answer: Box<RawValue>, as_table: bool) -> Self {
        match serde_json::from_str::<Self>(answer.get()) {
            Ok(table) if as_table && !table.column_definitions.is_empty() => table,
            _ => Self {
                items: vec![answer],
                ..Self::default()
            },
        }
    }
}

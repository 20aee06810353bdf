//! Lists a source into its informer, decoding item by item.
//!
//! The first list is one request at `resourceVersion=0`. A server ends any request after 60 s by
//! default; if it cuts a list off, later lists use pages. A list has no deadline while its bytes
//! keep coming, since a large one on a slow link does arrive.

use std::{io::Write, time::Duration};

use flate2::write::GzDecoder;
use http::{HeaderValue, Response, header};
use http_body_util::BodyExt;
use serde::Deserialize;
use tokio::time::Instant;

use super::{
    informer::Informer, object_version::ObjectVersion, shared_store::PendingList, split::Items,
};
use crate::{Error, budget::Charge, transport::Body};

/// client-go's page size.
const LARGEST_PAGE: usize = 500;
/// After a page that came this quickly, the next is twice as large. So a list that was cut off by
/// chance does not leave a large cluster to be read a few objects at a time.
const QUICK_PAGE: Duration = Duration::from_secs(1);

/// Where a list must be read from. Each variant is stricter than the one before.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum List {
    /// From the server's cache, at any version.
    First,
    /// From the server's cache, but no older than the store's version.
    Again,
    /// From storage, because the store's version may be unknown there.
    Rewound,
}

#[derive(Default)]
pub(super) struct Lister {
    /// None until a list has been cut off. Pages cost the server more, since it ignores a limit on
    /// a list from its cache.
    page_size: Option<usize>,
    /// How many objects of the latest response have arrived.
    received: usize,
}

/// A list in progress. Readers see none of it until it is complete.
struct Listing<'a> {
    informer: &'a Informer,
    compression: bool,
    pending: Vec<Box<dyn PendingList>>,
    weight: usize,
    footprint: usize,
    charge: Charge,
}

/// A list's JSON without its items.
#[derive(Deserialize)]
struct Envelope {
    metadata: ListMeta,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ListMeta {
    resource_version: Option<String>,
    #[serde(rename = "continue")]
    next_page: Option<String>,
}

impl Lister {
    /// Replaces what the informer holds, and gives the version from which to watch.
    pub async fn list(
        &mut self,
        informer: &Informer,
        list: List,
        last_version: &str,
        compression: bool,
    ) -> Result<String, Error> {
        let mut listing = Listing {
            informer,
            compression,
            pending: informer.begin_list(),
            weight: 0,
            footprint: 0,
            charge: informer.charge.another(),
        };
        let limit = self.page_size.map(|size| size.to_string());
        let first_page = match (&limit, list) {
            (Some(limit), _) => vec![("limit", limit.as_str())],
            (None, List::First) => vec![("resourceVersion", "0")],
            (None, List::Again) => vec![
                ("resourceVersion", last_version),
                ("resourceVersionMatch", "NotOlderThan"),
            ],
            (None, List::Rewound) => vec![],
        };
        let mut page = self.read_page(&mut listing, &first_page).await?;
        while let Some(token) = page.next_page.filter(|token| !token.is_empty()) {
            let limit = self.page_size.unwrap_or(LARGEST_PAGE).to_string();
            let parameters = [("continue", token.as_str()), ("limit", &limit)];
            page = self.read_page(&mut listing, &parameters).await?;
        }

        let version = page.resource_version.unwrap_or_default();
        if version.is_empty() {
            return Err(Error::InvalidResponse(
                "the answer is not a list: it has no resourceVersion",
            ));
        }
        let position = version.parse().unwrap_or(0);
        informer.commit(listing.pending, position, list == List::Rewound);
        Ok(version)
    }

    /// A server ends any request after a fixed time, by default a minute. So later lists ask for a
    /// quarter of what arrived in that time, or of what was asked for if nothing did.
    pub fn use_smaller_pages(&mut self) {
        let too_many = match self.received {
            0 => self.page_size.unwrap_or(LARGEST_PAGE * 4),
            received => received,
        };
        self.page_size = Some((too_many / 4).clamp(1, LARGEST_PAGE));
    }

    async fn read_page(
        &mut self,
        listing: &mut Listing<'_>,
        parameters: &[(&str, &str)],
    ) -> Result<ListMeta, Error> {
        let informer = listing.informer;
        let transport = &informer.monitor.transport;
        let settings = transport.settings();
        let mut request = informer.source.request(parameters)?;
        if listing.compression {
            request
                .headers_mut()
                .insert(header::ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
        }
        self.received = 0;
        let asked = Instant::now();
        let response = transport.send(request).await?;

        let mut items = Items::new(settings.max_object_bytes);
        let mut add_item = |json: &[u8]| {
            let (object, _) = ObjectVersion::read(json)?;
            object.require_name()?;
            listing.weight += object.weight;
            informer.check_limit(Some(listing.weight), settings.max_cache_bytes)?;
            for list in &mut listing.pending {
                listing.footprint += list.add(&object, json);
            }
            listing.charge.set(listing.footprint);
            listing.charge.may_replace(&informer.charge)?;
            self.received += 1;
            Ok(())
        };
        read_in_pieces(response, |piece| items.push(piece, &mut add_item)).await?;
        // The envelope is valid JSON only if the page arrived whole.
        let envelope: Envelope = serde_json::from_slice(items.envelope())?;
        if asked.elapsed() < QUICK_PAGE {
            self.page_size = self.page_size.map(|size| LARGEST_PAGE.min(size * 2));
        }
        Ok(envelope.metadata)
    }
}

/// Lists a source once, from the server's cache, and keeps nothing.
#[cfg(feature = "hub")]
pub(crate) async fn list_each(
    transport: &std::sync::Arc<crate::transport::Transport>,
    source: &super::Source,
    field_selector: &str,
    mut each: impl FnMut(&[u8]) -> Result<(), Error>,
) -> Result<(), Error> {
    let parameters = [("resourceVersion", "0"), ("fieldSelector", field_selector)];
    let response = transport.send(source.request(&parameters)?).await?;
    let mut items = Items::new(transport.settings().max_object_bytes);
    read_in_pieces(response, |piece| items.push(piece, &mut each)).await?;
    serde_json::from_slice::<Envelope>(items.envelope())?;
    Ok(())
}

/// Passes a body on in small pieces, so that neither a large list nor a zip bomb blocks the thread
/// for other clusters.
async fn read_in_pieces(
    response: Response<Body>,
    mut each: impl FnMut(&[u8]) -> Result<(), Error>,
) -> Result<(), Error> {
    let gzipped = response
        .headers()
        .get(header::CONTENT_ENCODING)
        .is_some_and(|encoding| encoding == "gzip");
    let piece_size = if gzipped { 2 << 10 } else { 64 << 10 };
    let mut decoder = gzipped.then(|| GzDecoder::new(Vec::new()));
    let mut body = response.into_body();
    while let Some(frame) = body.frame().await {
        let chunk = frame?.into_data().unwrap_or_default();
        for piece in chunk.chunks(piece_size) {
            match &mut decoder {
                None => each(piece)?,
                Some(decoder) => {
                    let inflated = decoder.write_all(piece).and_then(|()| decoder.flush());
                    inflated.map_err(|_| Error::InvalidResponse("the list is not valid gzip"))?;
                    each(&std::mem::take(decoder.get_mut()))?;
                }
            }
            tokio::task::yield_now().await;
        }
    }
    Ok(())
}

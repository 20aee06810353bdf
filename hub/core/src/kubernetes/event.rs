//! Kubernetes Events about the hub's custom resources.

use cluster_tracker::Cached;
use jiff::Timestamp;
use k8s_openapi::{
    api::{core::v1::ObjectReference, events::v1::Event},
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
};

use super::marks;

/// The API server refuses a longer note.
const MAX_NOTE_BYTES: usize = 1024;

/// Something that happened to one object.
pub struct Occurrence<'a> {
    /// The object's kind.
    pub kind: &'a str,
    pub is_warning: bool,
    pub action: &'a str,
    pub reason: &'a str,
    pub note: &'a str,
    /// The replica or hub that reports the Event.
    pub reporter: Option<&'a str>,
}

impl Occurrence<'_> {
    pub fn event_about<P>(&self, object: &Cached<P>) -> Event {
        let key = object.key();
        let severity = if self.is_warning { "Warning" } else { "Normal" };
        Event {
            metadata: ObjectMeta {
                namespace: Some(key.namespace().into()),
                generate_name: Some(format!("{}-", marks::slug(key.name(), 50))),
                ..ObjectMeta::default()
            },
            event_time: Some(MicroTime(Timestamp::now())),
            type_: Some(severity.into()),
            reason: Some(self.reason.into()),
            action: Some(self.action.into()),
            note: Some(self.note[..self.note.floor_char_boundary(MAX_NOTE_BYTES)].into()),
            reporting_controller: Some("clusterhub.dev/hub".into()),
            reporting_instance: self.reporter.map(marks::label_value),
            regarding: Some(ObjectReference {
                api_version: Some("clusterhub.dev/v1alpha1".into()),
                kind: Some(self.kind.into()),
                namespace: Some(key.namespace().into()),
                name: Some(key.name().into()),
                uid: Some(object.uid().into()),
                ..ObjectReference::default()
            }),
            ..Event::default()
        }
    }
}

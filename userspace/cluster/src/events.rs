//! What the controllers tell people: a log line, and an Event that `kubectl describe` shows.

use k8s_openapi::api::core::v1::ObjectReference;
use kube::Client;
use kube::runtime::events::{Event, EventType, Recorder};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    pub kind: EventType,
    pub reason: &'static str,
    pub message: String,
}

impl Notice {
    pub fn normal(reason: &'static str, message: String) -> Self {
        Self { kind: EventType::Normal, reason, message }
    }

    pub fn warning(reason: &'static str, message: String) -> Self {
        Self { kind: EventType::Warning, reason, message }
    }

    pub async fn publish(&self, client: &Client, about: &ObjectReference) {
        let Self { kind, reason, message } = self;
        tracing::info!(kind = about.kind, name = about.name, reason, "{message}");
        let event = Event {
            type_: *kind,
            reason: (*reason).to_owned(),
            note: Some(shortened(message)),
            action: "Reconcile".to_owned(),
            secondary: None,
        };
        // A recorder that is kept folds events with one reason into the first, message and all.
        let recorder = Recorder::new(client.clone(), "nodedns".into());
        if let Err(error) = recorder.publish(&event, about).await {
            tracing::warn!(%error, "cannot record an event");
        }
    }
}

/// Short enough for an Event, and for a hundred of them in one status.
pub fn shortened(message: &str) -> String {
    const MAX_LEN: usize = 400;
    match message.floor_char_boundary(MAX_LEN) {
        end if end < message.len() => format!("{}…", &message[..end]),
        _ => message.to_owned(),
    }
}

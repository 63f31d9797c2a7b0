//! Follows the hosts ConfigMap through the API, which is quicker than kubelet's volume updates.

use futures::{Stream, StreamExt, future::ready, stream};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client,
    runtime::{WatchStreamExt, watcher::watch_object},
};
use tokio::time::{Duration, sleep};
use tracing::warn;

use crate::NamespacedName;

const KEY: &str = "hosts.yaml";
const CREDENTIALS_RETRY: Duration = Duration::from_secs(30);

/// Yields the ConfigMap's `hosts.yaml` now and whenever it changes. The stream never ends.
///
/// Every failure is logged and yields nothing, so the entries in force stay: an unreachable API
/// server (retried with jittered backoff), a missing ConfigMap, a missing key.
pub fn watch(source: NamespacedName) -> impl Stream<Item = String> + Send {
    let mut last = None;
    stream::once(patient_client())
        .flat_map(move |client| texts(client, source.clone()))
        .filter(move |text| ready(last.replace(text.clone()).as_ref() != Some(text)))
}

async fn patient_client() -> Client {
    loop {
        match crate::connect().await {
            Ok(client) => return client,
            Err(error) => warn!(%error, "no credentials to watch the hosts ConfigMap with"),
        }
        sleep(CREDENTIALS_RETRY).await;
    }
}

fn texts(client: Client, source: NamespacedName) -> impl Stream<Item = String> + Send {
    let api = Api::<ConfigMap>::namespaced(client, &source.namespace);
    watch_object(api, &source.name).default_backoff().filter_map(move |event| {
        let text = match event {
            Ok(Some(map)) => (map.data)
                .and_then(|mut data| data.remove(KEY))
                .ok_or_else(|| format!("it has no key {KEY}")),
            Ok(None) => Err("it does not exist".to_owned()),
            Err(error) => Err(error.to_string()),
        };
        ready(
            text.inspect_err(|cause| warn!("ConfigMap {source}: {cause}; hosts are unchanged"))
                .ok(),
        )
    })
}

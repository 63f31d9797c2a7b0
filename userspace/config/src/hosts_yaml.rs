//! The hosts ConfigMap's `hosts.yaml`.

use std::net::IpAddr;

use serde::Deserialize;
use serde_saphyr::Spanned;

use crate::{HostTable, MAX_HOST_NAMES, Place, Problem};

/// Room for two addresses to each name, with an entry's seven nodes.
const MAX_NODES: usize = 16 * MAX_HOST_NAMES;

/// Unknown fields are refused, or a misspelt `disabled` would leave its entry in force.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    domain: Spanned<Option<String>>,
    ip: Spanned<Option<String>>,
    disabled: Option<bool>,
}

impl HostTable {
    /// Takes all of the list or none of it.
    pub fn from_yaml(text: &str, file: &Place) -> Result<Self, Problem> {
        let options = serde_saphyr::options! {
            with_snippet: false,
            budget: serde_saphyr::budget! { max_nodes: MAX_NODES, max_events: 2 * MAX_NODES },
        };
        // YAML forbids indenting with tabs, but people do, and no value here can hold one.
        let text = text.replace("-\t", "- ").replace('\t', "  ");
        let entries: Option<Vec<Entry>> = serde_saphyr::from_str_with_options(&text, options)
            .map_err(|error| match error.location() {
                Some(at) => file.line(at.line() as usize).problem(error),
                None => file.problem(error),
            })?;

        let mut table = Self::default();
        let blame = |field: &Spanned<Option<String>>, cause: String| {
            file.line(field.referenced.line() as usize).problem(cause)
        };
        for Entry { domain, ip, disabled } in entries.unwrap_or_default() {
            if disabled == Some(true) {
                continue;
            }
            let [name, address] = [&domain, &ip].map(|it| it.value.as_deref().unwrap_or("").trim());
            let address: IpAddr = (address.parse())
                .map_err(|_| blame(&ip, format!("{address:?} is not an IP address")))?;
            let name = name.parse().map_err(String::from);
            name.and_then(|name| table.insert(name, address))
                .map_err(|cause| blame(&domain, cause))?;
        }
        Ok(table)
    }
}

//! Two HostConfigs that want different values for one key on one node.

use std::collections::BTreeMap;

use super::spec::Settings;

/// Each sysctl key and ulimit subject with its value. Of two entries, the later counts.
pub type Values<'a> = BTreeMap<String, &'a str>;

pub fn values(settings: &Settings) -> Values<'_> {
    let sysctls = settings.sysctl.iter().map(|entry| (entry.name.clone(), &*entry.value.0));
    let ulimits = settings.ulimit.iter().map(|entry| {
        (format!("ulimit {} {} {}", entry.user, entry.kind, entry.item), &*entry.value.0)
    });
    sysctls.chain(ulimits).collect()
}

/// What one HostConfig wants of a node, and what it has been granted there.
pub struct Claim<'a> {
    pub config: &'a str,
    pub wanted: &'a Values<'a>,
    pub granted: &'a Settings,
}

pub struct Conflict {
    /// Whether this HostConfig must leave the node as it is.
    pub yields: bool,
    pub message: String,
}

/// The conflict of one among a node's claims, which come oldest first. The value that is already
/// on the node stays; if neither is, the older object's is set.
pub fn find(claims: &[Claim], config: &str) -> Option<Conflict> {
    let age = claims.iter().position(|claim| claim.config == config)?;
    let ours = &claims[age];
    let conflicts = claims.iter().enumerate().flat_map(|(their_age, theirs)| {
        ours.wanted.iter().filter_map(move |(key, value)| {
            let their_value = theirs.wanted.get(key).filter(|their| *their != value)?;
            let holds = |claim: &Claim| values(claim.granted).get(key) == claim.wanted.get(key);
            Some(Conflict {
                yields: (holds(theirs), age) > (holds(ours), their_age),
                message: format!("{key} is {value} here, but {their_value} in {}", theirs.config),
            })
        })
    });
    conflicts.min_by_key(|conflict| !conflict.yields)
}

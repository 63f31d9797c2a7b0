//! Our own nftables table. It belongs to a socket, so the kernel removes it when the daemon ends,
//! however that comes, and nobody else can change or flush it.

use std::io;

use netlink_packet_netfilter::NetfilterProtoFamily::Inet;
use netlink_packet_netfilter::nftables::InetHookNumber::{LocalIn, LocalOut, PreRouting};
use netlink_packet_netfilter::nftables::{
    ChainAttribute, ChainMessage, Expressions, Hook, HookNumber, InetHookNumber,
    NfTablesMessage as Message, TableAttribute, TableFlags, TableMessage,
};
use nix::libc::{NF_ACCEPT, NF_DROP, NF_IP_PRI_RAW};
use rtnetlink::packet_core::NLM_F_CREATE;

use super::expression::{Direction, Flow, Protocol, arrives_by, statement, verdict};
use super::nftables::{Chain, Change, Nftables, message};
use super::{Plan, may_be_service};

type Chains = Vec<(&'static str, InetHookNumber, Vec<Vec<Expressions>>)>;

#[derive(Default)]
pub struct Table {
    owner: Option<Nftables>,
    written: Chains,
}

impl Table {
    /// Replaces the rules in one step, unless they are the same.
    pub fn write(&mut self, plan: &Plan, uplinks: &[u32], draining: bool) -> io::Result<()> {
        let chains = chains(plan, uplinks, draining);
        if chains == self.written {
            return Ok(());
        }
        let owner = match &mut self.owner {
            Some(owner) => owner,
            vacant => vacant.insert(Nftables::open()?),
        };
        // Daemons overlap in a rollout and may all be PID 1, but their sockets' ports differ.
        let name = format!("nodedns_{}", owner.port());
        let table = || TableMessage {
            attributes: vec![
                TableAttribute::Name(name.clone()),
                TableAttribute::Flags(TableFlags::Owner),
            ],
        };
        let mut changes = Vec::new();
        if !self.written.is_empty() {
            changes.push((message(Inet, Message::DeleteTable(table())), 0));
        }
        changes.push((message(Inet, Message::NewTable(table())), NLM_F_CREATE));
        for (chain, hook, rules) in chains.clone() {
            changes.extend(base_chain(&name, chain, hook, rules));
        }
        owner.commit(changes)?;
        self.written = chains;
        Ok(())
    }
}

fn chains(plan: &Plan, uplinks: &[u32], draining: bool) -> Chains {
    let then = |matcher: Vec<_>, action| [matcher, vec![action]].concat();
    let notrack = |flow: Flow| then(flow.matcher(Inet), statement("notrack"));

    // What comes from outside stays tracked, so that for a Service address kube-proxy takes it.
    let outside = |link: &u32| then(arrives_by(*link), verdict(NF_ACCEPT));
    let mut prerouting: Vec<_> = uplinks.iter().map(outside).collect();
    let (mut input, mut output) = (Vec::new(), Vec::new());
    for &ip in &plan.addresses {
        for protocol in Protocol::BOTH {
            let queries = Flow(protocol, Direction::To, (ip, plan.port).into());
            if !(draining && protocol == Protocol::Udp && may_be_service(ip)) {
                prerouting.push(notrack(queries));
                output.push(notrack(queries));
            }
            output.push(notrack(Flow(protocol, Direction::From, queries.2)));
            for &link in uplinks {
                input.push(then(
                    [arrives_by(link), queries.matcher(Inet)].concat(),
                    verdict(NF_DROP),
                ));
            }
        }
        for direction in [Direction::To, Direction::From] {
            output.push(notrack(Flow(Protocol::Tcp, direction, (ip, plan.health_port).into())));
        }
    }
    let mut chains = vec![
        ("prerouting", PreRouting, prerouting),
        ("input", LocalIn, input),
        ("output", LocalOut, output),
    ];
    chains.retain(|(.., rules)| !rules.is_empty());
    chains
}

fn base_chain(
    table: &str,
    name: &str,
    hook: InetHookNumber,
    rules: Vec<Vec<Expressions>>,
) -> Vec<Change> {
    let hook = vec![Hook::Number(HookNumber::Inet(hook)), Hook::Priority(NF_IP_PRI_RAW as u32)];
    let attributes = vec![
        ChainAttribute::Table(table.into()),
        ChainAttribute::Name(name.into()),
        ChainAttribute::Type("filter".into()),
        ChainAttribute::Hook(hook),
    ];
    let (table, name) = (table.into(), name.into());
    let chain = Chain { family: Inet, table, name, hook: None, policy_is_drop: false };
    let mut changes =
        vec![(message(Inet, Message::NewChain(ChainMessage { attributes })), NLM_F_CREATE)];
    changes.extend(rules.into_iter().map(|rule| chain.add(rule, Vec::new(), None)));
    changes
}

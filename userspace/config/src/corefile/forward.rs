//! `forward FROM TO…`.

use std::path::Path;
use std::time::Duration;

use super::Lowering;
use super::statement::Statement;
use crate::{
    Forward, HealthCheck, MAX_UPSTREAMS, Policy, Problem, TlsFiles, Transport, Upstream, address,
    parse_server,
};

const TLS_PORT: u16 = 853;

impl Lowering<'_> {
    /// One for each zone that FROM stands for.
    pub fn forward(&mut self, it: &Statement) -> Result<Vec<Forward>, Problem> {
        let args = it.args();
        let [from, _, ..] = args[..] else { return Err(it.expected("forward FROM TO…")) };
        let mut forward = Forward::to(Vec::new());
        let mut tls_name = None;
        for option in it.options()? {
            match (option.name().as_str(), &option.args()[..]) {
                ("tls_servername", &[name]) => tls_name = Some(name),
                _ => self.forward_option(option, &mut forward)?,
            }
        }
        for text in
            args[1..].iter().flat_map(|word| word.split(',')).filter(|text| !text.is_empty())
        {
            forward.upstreams.extend(it.check(self.upstreams(text, tls_name))?);
        }
        if !(1..=MAX_UPSTREAMS).contains(&forward.upstreams.len()) {
            return Err(it.problem(format_args!("it takes from 1 to {MAX_UPSTREAMS} upstreams")));
        }
        Ok(it
            .zones(&[from], &[])?
            .into_iter()
            .map(|from| Forward { from, ..forward.clone() })
            .collect())
    }

    fn upstreams(&self, text: &str, tls_name: Option<&str>) -> Result<Vec<Upstream>, String> {
        let (scheme, target) = text.split_once("://").unwrap_or(("dns", text));
        match scheme.to_ascii_lowercase().as_str() {
            "dns" => Ok(address::servers(target, self.env)?.into_iter().map(Into::into).collect()),
            "tls" => {
                let (server, own_name) = split_tls_name(target);
                let address = parse_server(&server, TLS_PORT)?;
                let name =
                    own_name.or(tls_name).map_or_else(|| address.ip().to_string(), Into::into);
                Ok(vec![Upstream { address, tls_name: Some(name) }])
            }
            _ => Err(format!("{scheme}:// is not supported: use dns:// or tls://")),
        }
    }

    fn forward_option(&mut self, it: &Statement, forward: &mut Forward) -> Result<(), Problem> {
        match (it.name().as_str(), &it.args()[..]) {
            ("except", zones @ [_, ..]) => forward.except.extend(it.zones(zones, &[])?),
            ("force_tcp", []) => forward.transport = Transport::ForceTcp,
            ("prefer_udp", []) if forward.transport == Transport::ForceTcp => {}
            ("prefer_udp", []) => forward.transport = Transport::PreferUdp,
            ("policy", ["random"]) => forward.policy = Policy::Random,
            ("policy", ["round_robin"]) => forward.policy = Policy::RoundRobin,
            ("policy", ["sequential"]) => forward.policy = Policy::Sequential,
            ("max_fails", [count]) => forward.max_fails = it.number(count, 0..=u32::MAX)?,
            ("max_concurrent", [count]) => {
                forward.max_concurrent =
                    Some(it.number(count, 0..=u32::MAX as usize)?).filter(|&max| max > 0);
            }
            ("expire", [text]) => forward.expire = it.duration(text)?,
            ("max_age", [text]) => {
                forward.max_age = Some(it.duration(text)?).filter(|age| !age.is_zero())
            }
            ("health_check", [interval, flags @ ..]) => {
                let range = Duration::from_millis(1)..=Duration::from_hours(24);
                forward.health_check.interval = it.duration_in(interval, range)?;
                health_check_flags(it, flags, &mut forward.health_check)?;
            }
            ("failfast_all_unhealthy_upstreams", []) => forward.fail_fast = true,
            ("failover", rcodes @ [_, ..]) => {
                forward.failover =
                    rcodes.iter().map(|text| it.rcode(text)).collect::<Result<_, _>>()?;
                if forward.failover.contains(&0) {
                    return Err(it.problem("NOERROR is no failure"));
                }
            }
            ("next", rcodes @ [_, ..]) => {
                forward.next =
                    rcodes.iter().map(|text| it.rcode(text)).collect::<Result<_, _>>()?;
            }
            ("tls", paths) => forward.tls = self.tls_files(it, paths)?,
            ("max_idle_conns", [count]) => {
                it.number(count, 0..=u32::MAX)?;
                self.warnings
                    .push(it.problem("has no effect; a few connections carry all queries"));
            }
            ("max_connect_attempts" | "read_timeout", [_]) => {
                self.warnings.push(it.problem("has no effect; retries follow a fixed schedule"));
            }
            _ => {
                return Err(it.expected(
                    "except ZONES…, force_tcp, prefer_udp, policy random|round_robin|sequential, \
                     max_fails N, max_concurrent N, expire DURATION, max_age DURATION, \
                     health_check DURATION, failfast_all_unhealthy_upstreams, failover RCODES…, \
                     next RCODES…, tls [FILES…] or tls_servername NAME",
                ));
            }
        }
        Ok(())
    }

    fn tls_files(&self, it: &Statement, paths: &[&str]) -> Result<TlsFiles, Problem> {
        let read = |path: &str| {
            self.env
                .read(Path::new(path))
                .map_err(|error| it.problem(format_args!("{path}: {error}")))
        };
        let (identity, ca) = match *paths {
            [] => (None, None),
            [ca] => (None, Some(ca)),
            [certificate, key] => (Some((read(certificate)?, read(key)?)), None),
            [certificate, key, ca] => (Some((read(certificate)?, read(key)?)), Some(ca)),
            _ => return Err(it.expected("tls [CERT KEY] [CA]")),
        };
        Ok(TlsFiles { ca: ca.map(read).transpose()?, identity })
    }
}

/// Takes the name out of `IP%NAME[:PORT]` or `[IP%NAME]:PORT`.
fn split_tls_name(target: &str) -> (String, Option<&str>) {
    let Some((ip, rest)) = target.split_once('%') else { return (target.into(), None) };
    let (name, port) = rest.split_at(rest.find([']', ':']).unwrap_or(rest.len()));
    (format!("{ip}{port}"), Some(name))
}

fn health_check_flags(
    it: &Statement,
    mut flags: &[&str],
    check: &mut HealthCheck,
) -> Result<(), Problem> {
    loop {
        match flags {
            [] => return Ok(()),
            ["no_rec", rest @ ..] => (check.recursion_desired, flags) = (false, rest),
            ["domain", name, rest @ ..] => (check.domain, flags) = (it.check(name.parse())?, rest),
            _ => return Err(it.expected("health_check DURATION [no_rec] [domain NAME]")),
        }
    }
}

//! More misses than may be in flight. The benchmark measures the same under full load.

use nodedns_tests::ResponseCode::Refused;
use nodedns_tests::*;

use crate::lab::*;

#[test]
fn a_flood_of_unanswered_names_is_refused_and_costs_a_quiet_pod_nothing() {
    on_both_tiers(|lab| {
        let (quiet, flooder) = (lab.node.pod().client(LOCAL.v4), lab.client());
        assert_resolves(&quiet, "cached.example");
        lab.upstream.script(for_names("flood", |_| Action::Drop));

        // Each batch ends with an empty query, whose FORMERR shows that the batch has been read.
        let refused = (0..1000).any(|batch| {
            (1..100).for_each(|n| {
                flooder.send(&numbered(n, &format!("flood{n}.b{batch}.example"))).unwrap()
            });
            flooder.send(&[0; 12]).unwrap();
            let replies = std::iter::repeat_with(|| parsed(&flooder.receive().unwrap()));
            let so_far: Vec<_> = replies.take_while(|reply| reply.id != 0).collect();
            so_far.iter().any(|reply| reply.response_code == Refused)
        });
        assert!(refused);
        (0..20).for_each(|n| assert_resolves(&quiet, &format!("quiet{n}.example")));
        assert_resolves(&lab.client(), "cached.example");

        lab.upstream.always(Action::Answer);
        let client = lab.client();
        eventually("the flooder is served again", || client.resolve("after.example").len() == 1);
    });
}

//! Access checks while the management cluster is down, or strangers crowd in.

use futures::{StreamExt, stream};
use serde_json::json;
use testbed::{Fault, until_eq};

use crate::{access_control::may, bed::*, support::*};

const LIST: &str = "/api/v1/clusters";

fn quick_checks() -> Timings {
    Timings {
        access_granted: ms(3000),
        ..Timings::default()
    }
}

#[tokio::test]
async fn an_outage_revives_no_right_that_was_revoked_before_it() {
    let bed = Bed::new(&[]).await;
    let hub = start_hub_with(&quick_checks(), &bed.kubeconfig(), &["--auth=kubernetes"]).await;
    let mut callers = Vec::new();
    for name in ["unbound", "deleted", "active"] {
        let caller = hub.with_token(&bed.account(name, may(&["list"])).await);
        until_eq(async || caller.code("GET", LIST).await, 200).await;
        callers.push(caller);
    }
    bed.account("unbound", json!([])).await;
    bed.delete("/api/v1/namespaces/default/serviceaccounts/deleted")
        .await;
    tokio::time::sleep(ms(3500)).await;
    assert_eq!(callers[2].code("GET", LIST).await, 200);

    bed.uplink.set(Fault::Refuse);
    for _ in 0..2 {
        let codes =
            futures::future::join_all(callers.iter().map(|caller| caller.code("GET", LIST)));
        assert_eq!(codes.await, [503, 503, 200]);
        tokio::time::sleep(ms(3500)).await;
    }
}

#[tokio::test]
async fn strangers_who_fill_their_queue_of_checks_hold_up_no_known_user() {
    let bed = Bed::new(&[]).await;
    let timings = Timings {
        access_granted: ms(1),
        ..Timings::default()
    };
    let hub = start_hub_with(&timings, &bed.kubeconfig(), &["--auth=kubernetes"]).await;
    let known = hub.with_token(&bed.account("known", may(&["list"])).await);
    until_eq(async || known.code("GET", LIST).await, 200).await;

    // Slow reviews keep the strangers' queue full without a high rate.
    bed.uplink.set(Fault::Delay(ms(200)));
    let stranger = async |number: usize| {
        hub.with_token(&format!("bad-{number}"))
            .code("GET", LIST)
            .await
    };
    let mut flood = stream::iter(0..3000).map(stranger).buffer_unordered(340);
    while flood.next().await.unwrap() != 503 {}
    let served = async {
        for _ in 0..3 {
            assert_eq!(known.code("GET", LIST).await, 200);
        }
    };
    tokio::select! {
        () = served => {}
        () = async { flood.count().await; std::future::pending().await } => {}
    }
}

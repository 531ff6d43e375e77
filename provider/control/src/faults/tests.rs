//! Lists of faults as a user would spell and misspell them.

use super::*;

#[test]
fn a_list_displays_in_a_form_that_parses_to_the_same() {
    let list = " Seed=7, loss = 0.25 % ,delay=1500us,reset_after=1000,fail=reg_mr@3,\
        fail=RDMA_connect@1:etimedout,error=rem_access_err@5,";
    let faults: Faults = list.parse().unwrap();
    let shown = "seed=7,loss=0.25%,delay=1ms500us,reset-after=1000,fail=ibv_reg_mr@3:ENOMEM,\
        fail=rdma_connect@1:ETIMEDOUT,error=IBV_WC_REM_ACCESS_ERR@5";
    assert_eq!(faults.to_string(), shown);
    assert_eq!(faults.loss.fraction(), 0.0025);
    assert_eq!(shown.parse(), Ok(faults));
    for empty in ["none", "OFF", "seed=3", "loss=0%"] {
        assert!(empty.parse::<Faults>().unwrap().is_empty(), "{empty}");
    }
}

#[test]
fn a_malformed_item_is_named() {
    let items = "los=1% loss loss=1 loss=101% loss=-1% loss=nan% loss=0.00001% delay=2 delay=1s \
        seed=x reset-after=0 fail=reg_mr fail=reg_mr@0 fail=reg@1 fail=poll_cq@1 none \
        fail=reg_mr@1:ENOPE fail=listen@1:ERESTART error=5 error=success@1 reset-after=2";
    for item in items.split(' ') {
        let first = if item == "reset-after=2" { "reset-after=1" } else { "fail=listen@1" };
        let message = format!("{first},{item}").parse::<Faults>().unwrap_err().to_string();
        assert!(message.starts_with(&format!("in the item {item:?}, ")), "{message}");
    }
    let message = "fail=regmr@1".parse::<Faults>().unwrap_err().to_string();
    assert!(message.ends_with("the nearest is reg_mr"), "{message}");
    assert!("fail=listen@1,".repeat(101).parse::<Faults>().is_err());
}

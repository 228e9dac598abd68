//! The metadata service's answers: the input is read as a response, and as every kind of body.
#![no_main]
#![allow(dead_code, unused_imports)]

#[path = "../../../nth-imds/src/parse/mod.rs"]
mod parse;
#[path = "../../../nth-imds/src/http/response.rs"]
pub mod response;

// The names that those files expect of their crate.
mod http {
    pub use crate::response;
}
mod token {
    pub const LIFE_HEADER: &str = "X-aws-ec2-metadata-token-ttl-seconds";
}
struct Identity {
    instance_id: String,
    details: nth_core::InstanceDetails,
}

use response::Response;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    read_body(input);
    for closed in [false, true] {
        match Response::parse(input, closed) {
            Ok(Some(response)) => {
                assert!(response.body.len() < input.len());
                assert!(!(closed && response.reusable));
            }
            Ok(None) => {}
            Err(reason) => nth_fuzz::assert_fit_for_a_log(&reason),
        }
    }
});

fn read_body(body: &[u8]) {
    let entries = parse::maintenance(body).unwrap_or_else(|reason| vec![Err(reason)]);
    let reasons = [
        parse::spot(body).err(),
        parse::rebalance(body).err(),
        parse::lifecycle(body).err(),
        parse::identity(body).err(),
        parse::instance_id(body).err(),
        parse::detail(body).err(),
        parse::time(&String::from_utf8_lossy(body)).err(),
    ];
    let of_entries = entries.into_iter().map(Result::err);
    for reason in reasons.into_iter().chain(of_entries).flatten() {
        nth_fuzz::assert_fit_for_a_log(&reason);
    }
}

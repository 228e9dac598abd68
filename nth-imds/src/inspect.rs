//! One look at the service, with no retry and nothing remembered.

use crate::{
    Error, Settings,
    http::{Http, Method},
    parse, token,
};

const INSTANCE_ID: &str = "/latest/meta-data/instance-id";

/// How the service answered a request for a token, and then a read.
#[derive(Debug)]
#[non_exhaustive]
pub struct Inspection {
    /// Whether an IMDSv2 token was issued.
    pub token: Result<(), Error>,
    /// The instance's id, read with that token or else with none.
    pub instance_id: Result<String, Error>,
}

impl Inspection {
    /// Makes the two requests. It fails only on bad settings.
    pub async fn make(settings: &Settings) -> Result<Self, Error> {
        let http = Http::new(&settings.url, settings.timeout)?;
        let issued = token::request_token(&http).await;
        let header = issued
            .as_ref()
            .ok()
            .map(|(token, _)| (token::HEADER, &**token));
        let response = http.send(Method::Get, INSTANCE_ID, header).await;
        let instance_id = response.and_then(|response| match response.status {
            200 => parse::instance_id(&response.body)
                .map_err(|reason| Error::unreadable(INSTANCE_ID, reason)),
            status => Err(Error::Status {
                path: INSTANCE_ID,
                status,
            }),
        });
        Ok(Self {
            token: issued.map(drop),
            instance_id,
        })
    }
}

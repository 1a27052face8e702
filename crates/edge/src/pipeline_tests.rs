//! Subrequests, started as a step starts them.

use std::cell::Cell;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;

use forestall_cache::{Clock, Transcoder};
use forestall_http1::Headers;
use forestall_http1::name::HOST;
use futures_util::future::LocalBoxFuture;
use http::{Method, StatusCode, Version};
use tokio::runtime::Handle;

use crate::cache_folders::CacheFolders;
use crate::config::{Flags, Settings, Source};
use crate::context::{Client, Context, Peer, Subrequests};
use crate::edge::ProcessState;
use crate::message::{Body, Request, Response, Target};
use crate::pipeline::Pipeline;
use crate::services::Services;
use crate::tiers;
use crate::worker::Worker;

const CONFIG: &str = "
    [cache]
    disk = 0

    [[site]]
    [[site.route]]
    path = '/outer'
    respond = 'outer'

    [[site.route]]
    path = '/inner'
    respond = 'inner'
";

/// A pipeline whose one step repeats every request as a subrequest.
#[derive(Default)]
struct Looping {
    runs: Cell<u8>,
}

impl Subrequests for Looping {
    fn run(
        self: Rc<Self>,
        cx: Context,
        request: Request,
        body: Body,
    ) -> LocalBoxFuture<'static, Response> {
        self.runs.update(|runs| runs + 1);
        Box::pin(async move { cx.subrequest(request, body).await })
    }
}

fn pipeline_and_client() -> (Rc<Pipeline>, Rc<Client>) {
    let home = tempfile::tempdir().unwrap();
    let file = home.path().join("forestall.toml");
    std::fs::write(&file, CONFIG).unwrap();
    let flags = Flags { cache_dir: Some(home.path().join("cache")), ..Flags::default() };
    let settings = Settings::new(&Source::File(file), &flags).unwrap();

    let address = SocketAddr::from(([127, 0, 0, 1], 0));
    let clock = Clock::default();
    let (cache, _) = tiers::open(
        &settings.cache,
        &clock,
        Transcoder::new(Handle::current()),
        tiers::OpenDisk::Now,
    )
    .unwrap();
    let folders = CacheFolders::new(&settings.cache, false);
    let process = ProcessState::new(&settings, address, cache, folders, clock).unwrap();
    let services = Arc::new(Services::new(settings, &process, None, None).unwrap());

    let worker = Arc::new(Worker::new(0, Arc::default()));
    let peer = Peer { address: address.ip(), is_secure: false };
    let client = Client::new(worker, Arc::clone(&services.edge), Rc::default(), peer, address);
    (Rc::new(Pipeline::new(services, 0, None)), Rc::new(client))
}

fn get(target: &str) -> Request {
    let headers = Headers::from_iter([(HOST, "shop.test")]);
    Request::new(Method::GET, Target::new(target), Version::HTTP_11, headers)
}

#[tokio::test]
async fn a_subrequest_is_routed_by_itself() {
    let (pipeline, client) = pipeline_and_client();
    let mut cx = Context::new(client, Rc::clone(&pipeline) as _, None);
    let outer = pipeline.handle(&mut cx, &mut get("/outer"), &mut { Body::EMPTY }).await;
    assert_eq!(outer.text(), "outer");
    assert!(cx.is_routed());

    let inner = cx.subrequest(get("/inner"), Body::EMPTY).await;
    let unrouted = cx.subrequest(get("/other"), Body::EMPTY).await;

    assert_eq!(inner.text(), "inner");
    assert_eq!(unrouted.status, StatusCode::NOT_FOUND);
}

#[tokio::test]
async fn subrequests_that_nest_without_end_get_a_508() {
    let (_, client) = pipeline_and_client();
    let looping = Rc::<Looping>::default();
    let cx = Context::new(client, Rc::clone(&looping) as _, None);

    let response = cx.subrequest(get("/outer"), Body::EMPTY).await;

    assert_eq!(response.status, StatusCode::LOOP_DETECTED);
    assert_eq!(looping.runs.get(), 8);
}

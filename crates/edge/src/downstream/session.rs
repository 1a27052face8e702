//! Gives each of a connection's requests the newest configuration.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use forestall_http1::Headers;
use futures_util::future::LocalBoxFuture;

use crate::context::{Client, Context, InterimQueue, Subrequests, Telemetry};
use crate::message::{Body, Request, Response};
use crate::pipeline::Pipeline;
use crate::services::Current;
use crate::worker::Worker;

/// One worker's pipeline, which is rebuilt after a reload.
pub(crate) struct WorkerPipeline {
    pub(crate) worker: Arc<Worker>,
    current: Arc<Current>,
    pipeline: RefCell<Rc<Pipeline>>,
}

/// What one client connection's requests share. It holds no routes, so that a connection that stays
/// open does not keep old ones alive.
pub(super) struct Session {
    worker_pipeline: Rc<WorkerPipeline>,
    pub(super) client: Rc<Client>,
    /// The last request's, which the next one reuses unless something still holds it.
    telemetry: Rc<Telemetry>,
}

impl WorkerPipeline {
    pub(crate) fn new(worker: Arc<Worker>, current: Arc<Current>) -> WorkerPipeline {
        let pipeline = Pipeline::new(current.load(), worker.index, None);
        WorkerPipeline { worker, current, pipeline: RefCell::new(Rc::new(pipeline)) }
    }

    #[inline]
    pub(crate) fn latest(&self) -> Rc<Pipeline> {
        let mut pipeline = self.pipeline.borrow_mut();
        if pipeline.services.edge.is_retired() {
            let services = self.current.load();
            *pipeline = Rc::new(Pipeline::new(services, self.worker.index, Some(&pipeline)));
        }
        Rc::clone(&pipeline)
    }
}

impl Subrequests for WorkerPipeline {
    fn run(
        self: Rc<Self>,
        cx: Context,
        request: Request,
        body: Body,
    ) -> LocalBoxFuture<'static, Response> {
        self.latest().run(cx, request, body)
    }
}

impl Session {
    pub(super) fn new(worker_pipeline: Rc<WorkerPipeline>, client: Client) -> Session {
        Session { worker_pipeline, client: Rc::new(client), telemetry: Rc::default() }
    }

    /// The newest pipeline, and the context for a request with these headers. Drop the pipeline as
    /// soon as it has given a response.
    #[inline]
    pub(super) fn begin(
        &mut self,
        headers: &Headers,
        interim: Option<Rc<InterimQueue>>,
    ) -> (Rc<Pipeline>, Context) {
        let pipeline = self.worker_pipeline.latest();
        if !Arc::ptr_eq(&self.client.edge, &pipeline.services.edge) {
            self.client = Rc::new(self.client.after_reload(Arc::clone(&pipeline.services.edge)));
        }
        Client::apply_forwarded_headers(&mut self.client, headers);
        let subrequests = Rc::clone(&self.worker_pipeline);
        match Rc::get_mut(&mut self.telemetry) {
            Some(telemetry) => *telemetry = Telemetry::default(),
            None => self.telemetry = Rc::default(),
        }
        let telemetry = Rc::clone(&self.telemetry);
        (pipeline, Context::for_client(Rc::clone(&self.client), subrequests, interim, telemetry))
    }
}

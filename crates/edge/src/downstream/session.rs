//! Gives each of a connection's requests the newest configuration.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use forestall_http1::Headers;

use crate::context::{Client, Context, InterimQueue};
use crate::pipeline::Pipeline;
use crate::services::Current;
use crate::worker::Worker;

/// One worker's pipeline, which is rebuilt after a reload.
pub(crate) struct WorkerPipeline {
    pub(crate) worker: Arc<Worker>,
    current: Arc<Current>,
    pipeline: RefCell<Rc<Pipeline>>,
}

/// What one client connection's requests share.
pub(super) struct Session {
    worker_pipeline: Rc<WorkerPipeline>,
    pub(super) pipeline: Rc<Pipeline>,
    pub(super) client: Rc<Client>,
}

impl WorkerPipeline {
    pub(crate) fn new(worker: Arc<Worker>, current: Arc<Current>) -> WorkerPipeline {
        let pipeline = Pipeline::new(current.load(), worker.index, None);
        WorkerPipeline { worker, current, pipeline: RefCell::new(Rc::new(pipeline)) }
    }

    pub(crate) fn latest(&self) -> Rc<Pipeline> {
        let mut pipeline = self.pipeline.borrow_mut();
        if pipeline.services.edge.is_retired() {
            let services = self.current.load();
            *pipeline = Rc::new(Pipeline::new(services, self.worker.index, Some(&pipeline)));
        }
        Rc::clone(&pipeline)
    }
}

impl Session {
    pub(super) fn new(
        worker_pipeline: Rc<WorkerPipeline>,
        pipeline: Rc<Pipeline>,
        client: Client,
    ) -> Session {
        Session { worker_pipeline, pipeline, client: Rc::new(client) }
    }

    /// Switches to the newest configuration, if there has been a reload.
    #[inline]
    pub(super) fn refresh(&mut self) {
        if self.client.edge.is_retired() {
            self.pipeline = self.worker_pipeline.latest();
            let edge = Arc::clone(&self.pipeline.services.edge);
            self.client = Rc::new(self.client.after_reload(edge));
        }
    }

    /// The context for a request with these headers.
    #[inline]
    pub(super) fn context(
        &mut self,
        headers: &Headers,
        interim: Option<Rc<InterimQueue>>,
    ) -> Context {
        self.refresh();
        Client::apply_forwarded_headers(&mut self.client, headers);
        Context::new(Rc::clone(&self.client), Rc::clone(&self.pipeline) as _, interim)
    }
}

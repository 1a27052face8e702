//! Sends a replaced process's purges to whichever process serves now.
//!
//! A slow write can end hours after the takeover, and after several more.

use std::sync::Arc;

use forestall_cache::{Purge, PurgePeer, Scope};
use tokio::net::UnixStream;
use tokio::runtime::Handle;
use tokio::sync::{Mutex, watch};
use tokio::task::JoinHandle;

use super::client::{self, RunningEdge};
use super::link::Link;
use super::message::Message;
use crate::services::Current;
use crate::throttle::Throttle;

/// The process at the other end may be about to leave too.
const ATTEMPTS: usize = 3;

#[derive(Debug)]
pub(super) struct Successor {
    current: Arc<Current>,
    runtime: Handle,
    /// The control socket, which each takeover passes on.
    socket: String,
    link: Mutex<Arc<Link>>,
    /// Each request under way holds a receiver.
    under_way: watch::Sender<()>,
}

impl Successor {
    pub(super) fn new(current: Arc<Current>, socket: String, link: Arc<Link>) -> Successor {
        Successor {
            current,
            runtime: Handle::current(),
            socket,
            link: Mutex::new(link),
            under_way: watch::Sender::new(()),
        }
    }

    /// The task ends with whether the message was confirmed.
    pub(super) fn request(self: Arc<Self>, message: Message) -> JoinHandle<bool> {
        static LOG: Throttle = Throttle::new();
        let under_way = self.under_way.subscribe();
        self.runtime.clone().spawn(async move {
            let _under_way = under_way;
            for _ in 0..ATTEMPTS {
                let Some(link) = self.link().await else { continue };
                if Arc::clone(&link).request(message.clone()).await {
                    return true;
                }
                if !link.has_ended() {
                    break;
                }
            }
            if LOG.allows() {
                tracing::warn!("the process that took over is gone, or has not confirmed a purge");
            }
            // Whoever opens its cache folder next must not trust it.
            self.current.load().edge.cache_folders.mark_own_as_missed().await;
            false
        })
    }

    pub(super) async fn wait_until_idle(&self) {
        self.under_way.closed().await;
    }

    async fn link(&self) -> Option<Arc<Link>> {
        let mut link = self.link.lock().await;
        if link.has_ended() {
            let mut stream = self.connect().await?;
            Message::Rejoin.write(&mut stream).await.ok()?;
            (*link, _) = Link::start(stream, Arc::clone(&self.current));
        }
        Some(Arc::clone(&link))
    }

    async fn connect(&self) -> Option<UnixStream> {
        if let Ok(stream) = client::connect_to_own_user(&self.socket).await {
            return Some(stream);
        }
        // The edge has been stopped, and may have been started again under another name.
        let ours = self.current.load().edge.listeners.load().concat();
        let has_our_port = |edge: &RunningEdge| edge.addresses().iter().any(|it| ours.contains(it));
        let edge = RunningEdge::of_this_user().await.ok()?.into_iter().find(has_our_port)?;
        client::connect_to_own_user(edge.socket()).await.ok()
    }
}

impl PurgePeer for Successor {
    fn purge(self: Arc<Self>, scopes: &[Scope], purge: Purge) -> JoinHandle<bool> {
        self.request(Message::purge(scopes, purge))
    }

    fn sync(self: Arc<Self>) -> JoinHandle<bool> {
        self.request(Message::Sync { id: 0 })
    }
}

//! A few queues of numbered objects, linked through one array, so that no step hashes a key.

/// Queues numbered from 0. An object is in at most one.
#[derive(Debug)]
pub(super) struct Lists<'a, const N: usize> {
    /// One for each object, then each queue's own, which closes its ring.
    links: Vec<Link>,
    sizes: &'a [u64],
    bytes: [u64; N],
}

#[derive(Debug, Clone, Copy, Default)]
struct Link {
    older: u32,
    newer: u32,
    /// One more than the queue's number, or 0.
    queue: u8,
    hits: u8,
}

impl<'a, const N: usize> Lists<'a, N> {
    pub(super) fn new(sizes: &'a [u64]) -> Self {
        let mut links = vec![Link::default(); sizes.len() + N];
        for (ring, link) in links.iter_mut().enumerate().skip(sizes.len()) {
            (link.older, link.newer) = (ring as u32, ring as u32);
        }
        Self { links, sizes, bytes: [0; N] }
    }

    pub(super) fn size(&self, object: usize) -> u64 {
        self.sizes[object].max(1)
    }

    pub(super) fn bytes(&self, queue: usize) -> u64 {
        self.bytes[queue]
    }

    pub(super) fn queue_of(&self, object: usize) -> Option<usize> {
        usize::from(self.links[object].queue).checked_sub(1)
    }

    /// A counter that the caller may keep with the object.
    pub(super) fn hits(&mut self, object: usize) -> &mut u8 {
        &mut self.links[object].hits
    }

    /// A queue's objects, the oldest first.
    pub(super) fn iter(&self, queue: usize) -> impl Iterator<Item = usize> {
        let ring = self.sizes.len() + queue;
        let newer = |at: &usize| Some(self.links[*at].newer as usize);
        std::iter::successors(newer(&ring), newer).take_while(move |&at| at != ring)
    }

    /// Makes an object the newest of a queue, wherever it was.
    pub(super) fn push(&mut self, queue: usize, object: usize) {
        self.remove(object);
        let ring = self.sizes.len() + queue;
        let newest = self.links[ring].older;
        let link = &mut self.links[object];
        (link.older, link.newer, link.queue) = (newest, ring as u32, queue as u8 + 1);
        self.links[newest as usize].newer = object as u32;
        self.links[ring].older = object as u32;
        self.bytes[queue] += self.size(object);
    }

    /// Takes out a queue's oldest object.
    pub(super) fn pop(&mut self, queue: usize) -> Option<usize> {
        let oldest = self.iter(queue).next()?;
        self.remove(oldest);
        Some(oldest)
    }

    /// Takes out a queue's oldest object, if the queue holds more than `bytes_max`.
    pub(super) fn pop_over(&mut self, queue: usize, bytes_max: u64) -> Option<usize> {
        if self.bytes[queue] > bytes_max { self.pop(queue) } else { None }
    }

    pub(super) fn remove(&mut self, object: usize) {
        let Some(queue) = self.queue_of(object) else { return };
        let Link { older, newer, .. } = self.links[object];
        self.links[older as usize].newer = newer;
        self.links[newer as usize].older = older;
        self.links[object].queue = 0;
        self.bytes[queue] -= self.size(object);
    }
}

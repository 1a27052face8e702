//! A few queues of numbered objects, linked through one array, so that no operation hashes a key.

/// Queues numbered from 0. An object is in at most one.
#[derive(Debug)]
pub(super) struct Lists<const N: usize> {
    /// One for each object, then a sentinel for each queue's ring.
    links: Vec<Link>,
    bytes: [u64; N],
}

/// All that is known of an object, in a quarter of a cache line.
#[derive(Debug, Clone, Copy, Default)]
#[repr(align(16))]
struct Link {
    older: u32,
    newer: u32,
    size_low: u32,
    size_high: u16,
    /// One more than the queue's number, or 0.
    queue: u8,
    hits: u8,
}

impl<const N: usize> Lists<N> {
    pub(super) fn new(sizes: &[u64]) -> Self {
        let objects = sizes.iter().map(|&size| {
            let size_low = size.max(1) as u32;
            let size_high = (size >> 32) as u16;
            Link { size_low, size_high, ..Link::default() }
        });
        let sentinels = (sizes.len() as u32..).take(N);
        let sentinels =
            sentinels.map(|sentinel| Link { older: sentinel, newer: sentinel, ..Link::default() });
        Self { links: objects.chain(sentinels).collect(), bytes: [0; N] }
    }

    pub(super) fn size(&self, object: usize) -> u64 {
        let Link { size_low, size_high, .. } = self.links[object];
        u64::from(size_high) << 32 | u64::from(size_low)
    }

    /// Reads an object's link and its neighbours'.
    pub(super) fn prefetch(&self, object: usize) -> u64 {
        let Link { older, newer, .. } = self.links[object];
        self.size(older as usize) ^ self.size(newer as usize)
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
        let sentinel = self.links.len() - N + queue;
        let newer = |at: &usize| Some(self.links[*at].newer as usize);
        std::iter::successors(newer(&sentinel), newer).take_while(move |&at| at != sentinel)
    }

    /// Makes an object the newest of a queue, wherever it was.
    pub(super) fn push(&mut self, queue: usize, object: usize) {
        self.remove(object);
        let sentinel = self.links.len() - N + queue;
        let newest = self.links[sentinel].older;
        let link = &mut self.links[object];
        link.older = newest;
        link.newer = sentinel as u32;
        link.queue = queue as u8 + 1;
        self.links[newest as usize].newer = object as u32;
        self.links[sentinel].older = object as u32;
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

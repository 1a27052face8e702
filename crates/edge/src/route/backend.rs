//! Where a route leads.

/// An index into the configuration's origins, files or fixed responses.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Backend {
    Origin(usize),
    Files(Files),
    Fixed(usize),
}

/// An index into the configuration's folders or deployments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Files {
    Folder(usize),
    Deployment(usize),
}

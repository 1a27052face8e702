//! The storage server that `scripts/with-minio` or `scripts/with-emulator` has started.

/// The scheme of its stores and its endpoint, if there is one. Its bucket is `sites`.
pub(crate) fn find() -> Option<(&'static str, String)> {
    let kinds = [
        ("s3", "FORESTALL_TEST_S3", "AWS_SECRET_ACCESS_KEY"),
        ("az", "FORESTALL_TEST_AZ", "AZURE_STORAGE_ACCOUNT_KEY"),
        ("gs", "FORESTALL_TEST_GS", "GOOGLE_SERVICE_ACCOUNT_KEY"),
    ];
    kinds.into_iter().find_map(|(scheme, endpoint, secret)| {
        let endpoint = std::env::var(endpoint).ok()?;
        // Without it the client would look for credentials elsewhere.
        assert!(std::env::var(secret).is_ok(), "{secret} is not set; use the scripts");
        Some((scheme, endpoint))
    })
}

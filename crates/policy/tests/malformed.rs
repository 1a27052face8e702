//! Header values from outside never cause a panic, and never hide a prohibition.
#![allow(clippy::unwrap_used, reason = "a test's helpers fail by panicking, as the test does")]

use forestall_http1::Headers;
use forestall_policy::coding::{self, AcceptEncoding, Coding};
use forestall_policy::conditional::{Role, Validators, strip_etag_coding_suffixes};
use forestall_policy::{
    OriginFailure, RequestDirectives, Rules, Time, Timing, Variant, check_storable, fields, range,
    update,
};
use http::StatusCode;
use proptest::prelude::*;
use proptest::sample::select;

const NAMES: &str = "accept-encoding accept-language age cache-control cdn-cache-control connection \
    content-encoding content-language content-length content-range content-type cookie date etag \
    expires if-match if-modified-since if-none-match if-range last-modified pragma range \
    surrogate-control vary";

/// Separated by `|`.
const PIECES: &str = "max-age=|s-maxage=|max-stale|min-fresh=|stale-if-error=|no-cache|public|\
    stale-while-revalidate=|bytes=|bytes |0|1|60|18446744073709551615|99999999999999999999999|-|/|+|\
    *|,|;|=|\"|\\| |q=|nan|W/|-forestall-br|gzip|text/|é|;forestall|accept-language|\
    Fri, 31 Dec 9999 23:59:59 GMT|thursday, 01-jan-70 00:00:00 gmt";

const TIMING: Timing = Timing { requested: Time(1 << 40), received: Time((1 << 40) + 5) };

fn value() -> impl Strategy<Value = String> {
    let pieces = select(PIECES.split('|').collect::<Vec<_>>());
    prop::collection::vec(pieces, 0..6).prop_map(|pieces| pieces.concat())
}

fn headers() -> impl Strategy<Value = Headers> {
    let field = (select(NAMES.split(' ').collect::<Vec<_>>()), value());
    prop::collection::vec(field, 0..24).prop_map(Headers::from_iter)
}

proptest! {
    #[test]
    fn every_reader_keeps_its_promise(mut request in headers(), mut response in headers(), length: u64) {
        let rules = Rules::default();
        let directives = RequestDirectives::read(&request, &rules);
        if let Ok(freshness) = check_storable(StatusCode::OK, &response, &directives, &rules, TIMING) {
            let variant = Variant::new(&response, &request, false);
            let served = freshness.check_may_serve_to(&directives, StatusCode::OK, &variant, || false);
            prop_assert!(served.is_ok(), "it is not for its own client");
            for now in [Time(0), TIMING.received, Time(u64::MAX)] {
                freshness.reuse(&directives, &rules, None, now);
                freshness.can_serve_on_error(OriginFailure::Unreachable, &directives, &rules, Some(now), now);
            }
        }
        prop_assert_eq!(Variant::new(&response, &request, false).mismatch(&request).cloned(), None);
        let accepted = AcceptEncoding::read(&request);
        prop_assert!(accepted.allows(accepted.best(Coding::ALL)));
        let ranges = range::requested(&request).and_then(|specs| range::resolve(&specs, length));
        prop_assert!(ranges.into_iter().flatten().all(|r| r.start < r.end && r.end <= length));
        prop_assert!(range::Part::of(&response).is_none_or(|part| part.range.end <= part.length));

        let validators = Validators::of(&response);
        validators.evaluate(&request, Role::Site);
        validators.allows_range(&request);
        coding::transcodable_from(StatusCode::OK, &response);
        coding::set_transcoded_headers(&mut response, Coding::Brotli);
        strip_etag_coding_suffixes(&mut request);
        update::take_private_headers(&mut response);
        fields::remove_hop_by_hop(&mut response);
    }

    #[test]
    fn nothing_on_one_line_hides_private_on_the_next(noise in value()) {
        let mut response = Headers::new();
        for line in ["max-age=60", &noise, "Private"] {
            response.append("cache-control", line);
        }
        let result = check_storable(StatusCode::OK, &response, &RequestDirectives::default(), &Rules::default(), TIMING);
        prop_assert!(result.is_err());
    }
}

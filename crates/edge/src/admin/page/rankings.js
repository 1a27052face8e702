// Why requests miss the cache, and which URLs keep the origins busy.
import { byId, count, duration, element, fill, percent } from './show.js'

const REASONS_SHOWN_MAX = 8
const URLS_SHOWN_MAX = 10

/** @param {{reason: string, explanation: string, requests: number}[]} reasons The most common first. */
export function showMissReasons (reasons) {
  const total = reasons.reduce((sum, it) => sum + it.requests, 0)
  fill('misses', reasons.slice(0, REASONS_SHOWN_MAX).map(({ reason, explanation, requests }) => [
    element('div', 'stacked', reason, element('small', '', explanation)),
    count(requests),
    percent(requests / total)
  ]))
  byId('misses-note').textContent = total ? '' : 'No request has needed an origin or storage yet.'
}

/** @param {{url: string, requests: number, seconds: number}[] | null} urls `null` without the token. */
export function showCostlyUrls (urls) {
  fill('costs', (urls ?? []).slice(0, URLS_SHOWN_MAX).map(({ url, requests, seconds }) => [
    url,
    count(requests),
    duration(seconds / requests),
    duration(seconds)
  ]))
  const note = urls?.length ? '' : 'No request has gone to an origin lately.'
  byId('costs-note').textContent = urls ? note : 'Enter the admin token under Live requests to see these.'
}

// The filters, the origins, the cache, the fleet, and what needs attention.
import { History } from './history.js'
import { byId, count, duration, element, fill, size, update } from './show.js'

/** @typedef {import('./metrics.js').Metrics} Metrics */
/** @typedef {{name: string, release: string, sequence: number | null, silent_seconds: number}} Member */
/**
 * @typedef {{
 *   fleet: string, edge: string, trouble: string | null, max_lag_seconds: number,
 *   sequence: number | null, edges: Member[] | null
 * }} Fleet
 */

const DAY_SECONDS = 86400
/** An edge reports every ten seconds. */
const SILENCE_SECONDS = 25
/** So many 5xx answers in a row are more than one broken page. */
const FAILING_5XX = 3

/** A notice about a counter goes once that has stood still for this long. */
const history = new History(120)

/** @param {Metrics} all */
export function showTables (all) {
  showFilters(all)
  showOrigins(all)
  showCache(all)
  showRefusals(all)
  const notices = listNotices(all, history.add(all))
  update(byId('notices'), notices.map(text => element('li', '', text)))
  byId('notices').hidden = notices.length === 0
}

/** @param {Metrics} all */
function showFilters (all) {
  const sets = all.each('id_absent_total').map(({ labels, value }) => {
    const forwarded = all.sum('id_compared_total', labels)
    const more = forwarded ? `; ${count(forwarded)} more were sent on, in the shadow or as audits` : ''
    return [`Ids: ${labels.set}`, count(value - forwarded), `requests to the origin for absent ids${more}`]
  })
  const byIds = all.sum('id_absent_total') - all.sum('id_compared_total')
  fill('filters', [
    ['Paths', count(Math.max(0, all.sum('filter_rejections_total') - byIds)), 'reads of storage for paths that were never deployed'],
    ...sets,
    ['Admission', size(all.sum('admission_refused_bytes_total')), `not written at a first request, in ${count(all.sum('admission_refusals_total'))} responses`],
    ['Index tables', count(all.sum('disk_index_tables_skipped_total')), 'reads of tables that did not hold the key'],
    ['Header names', count(all.sum('stripped_headers_total')), 'internal and hop-by-hop headers removed']
  ])
}

/** @param {Metrics} all */
function showOrigins (all) {
  const origins = all.each('origin_up')
  /** @param {import('./metrics.js').Sample} up */
  const health = ({ labels, value }) => {
    if (!value) return element('span', 'bad', 'Down')
    if (all.sum('origin_consecutive_5xx', labels) >= FAILING_5XX) return element('span', 'warn', 'Answers 5xx')
    return element('span', 'good', 'Up')
  }
  fill('origins', origins.map(up => [up.labels.origin, health(up), count(all.sum('origin_requests_active', up.labels))]))
  const with5xx = all.sum('origin_5xx_responses_total')
  const totals = [
    `Requests sent: ${count(all.sum('origin_requests_total'))}.`,
    `With no usable response: ${count(Math.max(0, all.sum('origin_errors_total') - with5xx))}.`,
    `With a 5xx: ${count(with5xx)}.`,
    `Stale responses that stood in: ${count(all.sum('stale_on_error_total'))}.`
  ]
  byId('origins-note').textContent = origins.length ? totals.join(' ') : 'No route leads to an origin.'
}

/** @param {Metrics} all */
function showCache (all) {
  /** @param {string} tier */
  const used = tier => {
    const [value, max] = [all.sum(`${tier}_bytes`), all.sum(`${tier}_limit_bytes`)]
    return max ? element('span', '', Object.assign(element('progress', ''), { max, value }), `${size(value)} of ${size(max)}`) : 'Off'
  }
  const diskHits = all.sum('disk_hits_total')
  fill('cache', [
    ['Memory', used('cache'), count(all.sum('cache_entries')), count(all.sum('cache_hits_total') - diskHits)],
    ['Disk', used('disk'), count(all.sum('disk_objects')), count(diskHits)]
  ])
  const failed = all.sum('disk_errors_total')
  byId('cache-note').textContent = failed ? `Writes that the disk failed since the start: ${count(failed)}.` : ''
}

/** @param {Metrics} all */
function showRefusals (all) {
  const refusals = all.each('limit_refusals_total').filter(it => it.value).map(it => `${it.labels.limit} ${count(it.value)}`)
  byId('refusals').textContent = refusals.length ? `Refusals by a limit since the start: ${refusals.join(', ')}.` : ''
}

/**
 * @param {Metrics} all
 * @param {Metrics} recent How far the counters have risen lately.
 */
function listNotices (all, recent) {
  /**
   * @param {string} name
   * @param {(sample: import('./metrics.js').Sample) => string | false | 0} notice
   * @param {Metrics} metrics
   */
  const about = (name, notice, metrics = all) => metrics.each(name).flatMap(sample => notice(sample) || [])
  return [
    about('origin_up', ({ labels, value }) => !value && `The origin ${labels.origin} is down.`),
    about('origin_consecutive_5xx', ({ labels, value }) => value >= FAILING_5XX && `The origin ${labels.origin} answered its last ${count(value)} requests with a 5xx.`),
    about('fleet_current', ({ value }) => !value && 'This edge may have missed purges, so it uses only what it fetched lately.'),
    about('fleet_unsent', ({ value }) => !all.sum('fleet_connected') && value && `Purges that wait for NATS: ${count(value)}.`),
    about('filters_unavailable', ({ value }) => value && `Filters that let every request pass: ${count(value)}.`),
    about('id_wrong_absent_total', ({ labels, value }) => value && `Ids that ${labels.set} called absent, but the origin has: ${count(value)}.`),
    about('certificate_expiry_seconds', ({ labels, value }) => {
      const days = (value - Date.now() / 1000) / DAY_SECONDS
      return days < 7 && `The certificate for ${labels.name} ${days < 0 ? 'has expired' : `expires in ${days.toFixed(1)} days`}.`
    }),
    about('last_reload_failed', ({ value }) => value && 'The last reload failed, so the old settings are still running. The log says why.'),
    about('disk_errors_total', ({ value }) => value && `Writes that the disk failed in the last two minutes: ${count(value)}.`, recent),
    about('limit_refusals_total', ({ labels, value }) => value && `Refusals by the limit ${labels.limit} in the last two minutes: ${count(value)}.`, recent)
  ].flat()
}

/** @param {Fleet} fleet */
export function showFleet (fleet) {
  /** @param {Member} edge */
  const isSilent = edge => edge.silent_seconds > SILENCE_SECONDS
  /** @param {Member} edge */
  const state = edge => {
    if (isSilent(edge)) return element('span', 'bad', `Silent for ${duration(edge.silent_seconds)}`)
    return edge.sequence === null ? element('span', 'warn', 'Joining') : element('span', 'good', 'Following')
  }
  const edges = (fleet.edges ?? []).toSorted((a, b) => Number(isSilent(b)) - Number(isSilent(a)))
  fill('fleet', edges.map(edge => [edge.name === fleet.edge ? `${edge.name} (this one)` : edge.name, state(edge), count(edge.sequence ?? NaN), edge.release]))
  byId('fleet-name').textContent = fleet.fleet
  byId('fleet-note').textContent = fleet.trouble ??
    `This edge is at purge ${count(fleet.sequence ?? NaN)}. A purge takes ${duration(fleet.max_lag_seconds)} at most, whatever fails.`
  byId('fleet-panel').hidden = byId('wait').hidden = false
}

// Live requests, as `forestall tail` shows them. The token stays in its field, and is stored nowhere.
import { byId, count, duration, element, size } from './show.js'

const ROWS_MAX = 200
const RECONNECT_PAUSE_MS = 500
/** The edge sends an empty line each second, so this much silence means that it has gone. */
const SILENCE_MS = 10_000

/**
 * @typedef {object} Line A request, or else how many were `dropped`.
 * @property {number} [dropped]
 * @property {string} time
 * @property {string} request_id
 * @property {string} client
 * @property {string} method
 * @property {string | null} host
 * @property {string} target
 * @property {number} status
 * @property {number} bytes
 * @property {number} duration_ms
 * @property {string | null} route
 * @property {string | null} cache_status
 * @property {string | null} miss_reason
 * @property {string | null} upstream
 * @property {number | null} upstream_status
 * @property {number | null} upstream_time_ms
 * @property {number} upstream_tries
 */

/** The edge has refused to be watched, so it is no use to try again. */
class Refusal extends Error {}

const form = /** @type {HTMLFormElement} */ (byId('watch'))
const button = form.getElementsByTagName('button')[0]
const rows = /** @type {HTMLTableElement} */ (byId('live')).tBodies[0]
/** @type {AbortController | null} */
let watching = null
let seen = 0
let dropped = 0

export function handleLiveRequests () {
  form.addEventListener('submit', event => {
    event.preventDefault()
    if (watching) stop('', 'Stopped.')
    else start()
  })
  form.addEventListener('change', () => {
    if (watching) start()
  })
  // Enter in a field applies the filter, and does not stop.
  form.addEventListener('keydown', event => {
    if (watching && event.key === 'Enter' && event.target !== button) {
      event.preventDefault()
      start()
    }
  })
}

/** The header that the token goes in, if the field holds one. */
export function authorization () {
  const token = form.token.value.trim()
  return /^[!-~]+$/.test(token) ? { authorization: `Bearer ${token}` } : null
}

function start () {
  watching?.abort()
  const headers = authorization()
  if (!headers) return stop('bad', 'A token is one word of ASCII letters, digits and signs.')
  const query = new URLSearchParams()
  for (const name of ['status', 'path', 'host', 'client']) {
    if (form[name].value.trim()) query.set(name, form[name].value.trim())
  }
  if (form.cache.value === 'any-miss') query.set('miss', 'true')
  else if (form.cache.value) query.set('cache', form.cache.value)

  watching = new AbortController()
  seen = 0
  dropped = 0
  rows.replaceChildren()
  button.textContent = 'Stop'
  say('', 'Connecting.')
  follow(`tail?${query}`, headers, watching.signal)
}

/**
 * @param {string} className
 * @param {string} text
 */
function stop (className, text) {
  watching?.abort()
  watching = null
  button.textContent = 'Watch'
  say(className, text)
}

/**
 * @param {string} className
 * @param {string} textContent
 */
function say (className, textContent) {
  Object.assign(byId('live-state'), { className: `note ${className}`, textContent })
}

/**
 * Connects again after a restart or a takeover.
 * @param {string} path
 * @param {Record<string, string>} headers
 * @param {AbortSignal} stopped
 */
async function follow (path, headers, stopped) {
  while (!stopped.aborted) {
    const error = await read(path, headers, stopped).catch(error => error)
    if (stopped.aborted) return
    if (error instanceof Refusal) return stop('bad', error.message)
    say('warn', 'Lost the edge. Its requests are not shown until it is back.')
    await new Promise(resolve => setTimeout(resolve, RECONNECT_PAUSE_MS))
  }
}

/**
 * @param {string} path
 * @param {Record<string, string>} headers
 * @param {AbortSignal} stopped
 */
async function read (path, headers, stopped) {
  const silent = new AbortController()
  const response = await fetch(path, { headers, signal: AbortSignal.any([stopped, silent.signal]) })
  // A 5xx comes from a proxy in front of the admin port.
  if (response.status >= 500) return
  if (!response.ok || !response.body) throw new Refusal(await response.text())
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader()
  let unread = ''
  for (;;) {
    const timer = setTimeout(() => silent.abort(), SILENCE_MS)
    const { done, value } = await reader.read().finally(() => clearTimeout(timer))
    if (done || stopped.aborted) return
    const lines = (unread + value).split('\n')
    unread = lines.pop() ?? ''
    show(lines.filter(Boolean).map(line => JSON.parse(line)))
  }
}

/** @param {Line[]} lines */
function show (lines) {
  const requests = lines.filter(line => !line.dropped)
  seen += requests.length
  dropped += lines.reduce((sum, line) => sum + (line.dropped ?? 0), 0)
  rows.prepend(...requests.slice(-ROWS_MAX).reverse().map(row))
  while (rows.children.length > ROWS_MAX) rows.lastElementChild?.remove()
  const tally = `Watching: ${count(seen)} so far${seen > ROWS_MAX ? `, of which the last ${ROWS_MAX} are here` : ''}.`
  if (dropped) say('warn', `${tally} ${count(dropped)} more came too fast to be shown; narrow the filter.`)
  else say('', tally)
}

/** @param {Line} line */
function row (line) {
  /** @type {(className: string, main: Node | string, detail: string | null) => HTMLElement} */
  const cell = (className, main, detail) => element('td', className, main, element('small', '', detail ?? ''))
  const severity = { 4: 'warn', 5: 'bad' }[Math.floor(line.status / 100)] ?? ''
  const answer = `${line.upstream_status ?? 'no response'} in ${duration((line.upstream_time_ms ?? 0) / 1000)}`
  const tries = line.upstream_tries > 1 ? `, at try ${line.upstream_tries}` : ''
  return element('tr', '',
    cell('', new Date(line.time).toLocaleTimeString('en-GB'), line.client),
    cell('', element('span', severity, String(line.status)), size(line.bytes)),
    cell('request', `${line.method} ${line.host ?? ''}${line.target}`, `${line.route ? `route ${line.route}` : 'no route'} · id ${line.request_id}`),
    cell('', line.cache_status ?? '–', line.miss_reason),
    cell('upstream', line.upstream ?? '', line.upstream && answer + tries),
    cell('number', duration(line.duration_ms / 1000), null)
  )
}

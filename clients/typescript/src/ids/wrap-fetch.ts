// Answers in the place of an API, for ids that it does not have. Whatever the API might read in
// another way than we do is sent on.

import { checkUncounted, type IdReader } from './reader.js'
import { parseUrl } from './url.js'

/** `{id}`, as a URL's path spells it. */
const ID = '%7Bid%7D'
const PLACEHOLDER = /^%7B[\w-]+%7D$/
/** The URL parser has resolved dot segments and backslashes already. */
const PLAIN_SEGMENT = '[^/%;]+'
const TEMPLATE_RULE = 'the template is a URL with one {id} in its path, any other {name} as a whole segment, and no query, ' +
  'such as https://api.example/users/{user}/orders/{id}'
const DOTS_MAX = 8
/** Allows for clocks whose rates differ by 1%. */
const LAG_MARGIN = 1.02
const NOT_FOUND = '{"error":"not found","why":"the id filter does not hold this id, so no request was sent"}'

/** Shared by a reader's wrappers. Times are on the steady clock alone: if that stands still, the wait is only longer. */
const writesByReader = new WeakMap<IdReader, { underWay: number, lastEnd: number }>()

export interface WrapFetchOptions {
  /**
   * What a whole id looks like, such as `/sku-[0-9]+/`. With a set of `text` keys nothing is skipped
   * without it, so that `/products/search` never is.
   */
  idPattern?: RegExp | undefined
  /** Sends what is not skipped: the global `fetch`, unless this gives another, such as another wrapper. */
  fetch?: typeof fetch | undefined
}

/**
 * Returns a `fetch` that answers a `GET` or `HEAD` of an absent id with a local 404.
 *
 * So that a program reads its own writes, nothing is skipped while a write to the API's origin is
 * under way through any of the reader's wrappers, nor afterwards until the reader must know of its
 * rows: a lease, or the set's staleness bound if that is longer.
 *
 * @param template The URL of an item, such as `https://api.example/products/{id}`. Any other `{name}` matches one segment.
 * @throws TypeError if the template is not an HTTP URL with one `{id}` in its path.
 */
export function wrapFetch (reader: IdReader, template: string | URL, options: WrapFetchOptions = {}): typeof fetch {
  const route = new Route(template)
  const { fetch: send = globalThis.fetch } = options
  const idPattern = options.idPattern && anchored(options.idPattern)
  const writes = writesByReader.get(reader) ?? { underWay: 0, lastEnd: -Infinity }
  writesByReader.set(reader, writes)

  function isAbsent (id: string | undefined): boolean {
    if (id === undefined || writes.underWay > 0) return false
    const { keyType, leaseMs = Infinity, stalenessMs = 0 } = reader.status()
    if (performance.now() - writes.lastEnd <= Math.max(leaseMs, stalenessMs) * LAG_MARGIN) return false
    return (idPattern?.test(id) ?? keyType !== 'text') && !hasKnownStem(reader, id) && !reader.mayContain(id)
  }

  return async (input, init) => {
    const request = typeof input === 'object' && 'url' in input ? input : undefined
    const url = parseUrl(request?.url ?? input as string | URL)
    if (url?.origin !== route.origin) return send(input, init)
    const method = (init?.method ?? request?.method ?? 'GET').toUpperCase()
    if (method === 'GET' || method === 'HEAD') {
      // `fetch` rejects these, and so must we.
      const isFaulty = init?.body != null || request?.body != null || (init?.signal ?? request?.signal)?.aborted === true
      return !isFaulty && isAbsent(route.idOf(url)) ? notFound(url, method) : send(input, init)
    }
    if (method === 'OPTIONS') return send(input, init)
    writes.underWay++
    try {
      return await send(input, init)
    } finally {
      writes.underWay--
      writes.lastEnd = performance.now()
    }
  }
}

class Route {
  readonly origin: string
  /** Its one group is the id. */
  readonly #path: RegExp

  constructor (template: string | URL) {
    const url = parseUrl(template)
    if (url?.pathname.split(ID).length !== 2 || url.search + url.hash !== '' || /\{|%7B/i.test(url.host)) throw new TypeError(TEMPLATE_RULE)
    this.origin = url.origin
    this.#path = new RegExp(`^${url.pathname.split('/').map(segmentPattern).join('/')}$`)
  }

  idOf ({ pathname }: URL): string | undefined {
    return this.#path.exec(pathname)?.[1]
  }
}

function segmentPattern (segment: string): string {
  if (segment !== ID && PLACEHOLDER.test(segment)) return PLAIN_SEGMENT
  const literals = segment.split(ID)
  if (literals.some(literal => literal.includes('%7B'))) throw new TypeError(TEMPLATE_RULE)
  return literals.map(literal => literal.replace(/\W/g, '\\$&')).join(`(${PLAIN_SEGMENT})`)
}

/** Whether what comes before any of the dots in `id` may be an id, with a format after it, as in `post-6.json`. */
function hasKnownStem (reader: IdReader, id: string): boolean {
  let dots = 0
  for (let at = id.indexOf('.', 1); at >= 0; at = id.indexOf('.', at + 1)) {
    dots++
    if (dots > DOTS_MAX || reader[checkUncounted](id.slice(0, at)) !== 'absent') return true
  }
  return false
}

/** The flags that are dropped would make it keep state, or match a part. */
function anchored (pattern: RegExp): RegExp {
  if (typeof pattern.source !== 'string') throw new TypeError('idPattern must be a regular expression, such as /sku-[0-9]+/')
  return new RegExp(`^(?:${pattern.source})$`, pattern.flags.replace(/[gmy]/g, ''))
}

function notFound (url: URL, method: string): Response {
  const response = new Response(method === 'HEAD' ? null : NOT_FOUND, {
    status: 404,
    statusText: 'Not Found',
    headers: { 'content-type': 'application/json', 'cache-control': 'no-store', 'cache-status': 'forestall-client; detail=id-filter' }
  })
  url.hash = ''
  return Object.defineProperty(response, 'url', { value: url.href })
}

// HTTP to one set's URL, with every wait and every body bounded.

import { messageOf, printable, PublisherError } from '../errors.js'
import { parseObject } from '../json.js'
import { TIMER_MS_MAX } from './clock.js'
import { parseUrl } from './url.js'
import { isWord, MESSAGE_BYTES_MAX, VERSION } from './wire.js'

/** The longest `Uint8Array` in Node 20. */
const FILE_BYTES_MAX = 2 ** 32

export interface TransportOptions {
  /** The bearer token: the publisher's read token for a reader, and its own for a writer. */
  token?: string | undefined
  /** Sends the requests. The default is the global `fetch`. */
  fetch?: typeof fetch | undefined
}

interface Limits {
  patienceMs: number
  /** Each piece of the body renews the patience, and the body may be long. */
  isFile?: boolean
  signal?: AbortSignal
}

export class Transport {
  readonly url: string
  readonly #headers: Record<string, string>
  readonly #fetch: typeof fetch

  constructor (url: string | URL, { token, fetch = globalThis.fetch }: TransportOptions) {
    this.url = checkUrl(url)
    this.#headers = token === undefined ? {} : { authorization: `Bearer ${checkToken(token)}` }
    // Browsers refuse a `fetch` that is called as another object's method.
    this.#fetch = (input, init) => fetch(input, init)
  }

  poll (query: string, patienceMs: number, signal: AbortSignal): Promise<Uint8Array> {
    return this.#exchange(`feed?${query}`, { headers: this.#headers, cache: 'no-store' }, { patienceMs, signal })
  }

  download (hash: string, cache: RequestCache, patienceMs: number, signal: AbortSignal): Promise<Uint8Array> {
    return this.#exchange(`snapshots/${hash}`, { headers: this.#headers, cache }, { patienceMs, signal, isFile: true })
  }

  /** Sends a message that names `count` things. Only a publisher's receipt is a success. */
  async post (route: string, message: object, count: number, patienceMs: number): Promise<void> {
    const headers = { ...this.#headers, 'content-type': 'application/json' }
    const body = JSON.stringify({ v: VERSION, ...message })
    const receipt = parseObject(await this.#exchange(route, { method: 'POST', headers, body }, { patienceMs }))
    if (receipt?.v !== VERSION || receipt.accepted !== count) throw new PublisherError(`${this.url}: what answers is not a publisher`)
  }

  async #exchange (route: string, init: RequestInit, { patienceMs, isFile = false, signal }: Limits): Promise<Uint8Array> {
    const controller = new AbortController()
    const abort = () => controller.abort()
    let timer: ReturnType<typeof setTimeout> | undefined
    const renew = () => {
      clearTimeout(timer)
      timer = setTimeout(() => controller.abort(new Error(`no answer within ${patienceMs} ms`)), Math.min(patienceMs, TIMER_MS_MAX))
    }
    signal?.addEventListener('abort', abort)
    renew()
    try {
      signal?.throwIfAborted()
      const response = await this.#fetch(`${this.url}/${route}`, { ...init, redirect: 'manual', signal: controller.signal })
      if (response.status !== 200) throw await this.#refusal(response)
      return await (isFile ? readBody(response, FILE_BYTES_MAX, renew) : readBody(response, MESSAGE_BYTES_MAX))
    } catch (error) {
      abort()
      throw error instanceof PublisherError ? error : new PublisherError(`${this.url}: ${explain(error)}`, { cause: error })
    } finally {
      clearTimeout(timer)
      signal?.removeEventListener('abort', abort)
    }
  }

  async #refusal (response: Response): Promise<PublisherError> {
    const { status, type } = response
    const isRedirect = type === 'opaqueredirect' || (status >= 300 && status < 400)
    if (isRedirect) return new PublisherError(`${this.url}: redirects are not followed; give the set's own URL`, { status })
    const text = new TextDecoder().decode(await readBody(response, MESSAGE_BYTES_MAX))
    return new PublisherError(`${this.url}: status ${status}: ${printable(text)}`, { status })
  }
}

async function readBody (response: Response, bytesMax: number, onProgress?: () => void): Promise<Uint8Array> {
  const pieces: Uint8Array[] = []
  let length = 0
  const reader = response.body?.getReader()
  for (let piece; (piece = (await reader?.read())?.value) !== undefined;) {
    length += piece.length
    if (length > bytesMax) throw new Error(`the answer is longer than ${bytesMax} bytes`)
    pieces.push(piece)
    onProgress?.()
  }
  const body = new Uint8Array(length)
  for (const piece of pieces.reverse()) body.set(piece, length -= piece.length)
  return body
}

/** Node keeps the reason in `cause`. A browser gives none, and the commonest one is CORS. */
function explain (error: unknown): string {
  if (!(error instanceof TypeError)) return printable(messageOf(error))
  const cause: unknown = error.cause instanceof AggregateError ? error.cause.errors[0] : error.cause
  if (cause !== undefined) return printable(messageOf(cause))
  const hint = 'origin' in globalThis ? `; if the publisher is up, it may need --allow-origin ${globalThis.origin}` : ''
  return printable(error.message) + hint
}

/** No message repeats the URL, which may hold a secret. */
function checkUrl (url: string | URL): string {
  const parsed = parseUrl(url)
  const path = parsed?.pathname.replace(/\/$/, '') ?? ''
  if (parsed === undefined || !isWord(/\/sets\/([^/]+)$/.exec(path)?.[1]) || parsed.search !== '' || parsed.hash !== '') {
    throw new TypeError("a set's URL looks like http://127.0.0.1:7070/sets/products")
  }
  if (parsed.username !== '' || parsed.password !== '') throw new TypeError("a set's URL holds no password; use the token option")
  return parsed.origin + path
}

/** A token that was read from a file ends in a line feed. */
function checkToken (token: string): string {
  if (typeof token !== 'string' || !/^[!-~]+$/.test(token.trim())) throw new TypeError('a token is printable ASCII, without spaces')
  return token.trim()
}

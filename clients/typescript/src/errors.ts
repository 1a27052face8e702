/** A file is not a filter that can be trusted. Treat every key as "maybe". */
export class FilterError extends Error {
  override readonly name = 'FilterError'
}

/** A publisher could not be reached, or refused a request. */
export class PublisherError extends Error {
  override readonly name = 'PublisherError'
  /** The HTTP status of a refusal. */
  readonly status: number | undefined

  constructor (message: string, options: { status?: number, cause?: unknown } = {}) {
    super(message, options)
    this.status = options.status
  }
}

export function messageOf (error: unknown): string {
  return error instanceof Error ? error.message : String(error)
}

/** Makes outside text short, and safe to put on one line of a log or a terminal. */
export function printable (text: string, lengthMax = 300): string {
  return text.slice(0, lengthMax).trim().replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, '\ufffd')
}

export type Fields = Partial<Record<string, unknown>>

const utf8 = new TextDecoder('utf-8', { fatal: true, ignoreBOM: true })

/** The JSON object in `bytes`, if that is what they hold. */
export function parseObject (bytes: Uint8Array): Fields | undefined {
  try {
    return asObject(JSON.parse(utf8.decode(bytes)))
  } catch {
    return undefined
  }
}

export function asObject (value: unknown): Fields | undefined {
  return typeof value === 'object' && value !== null && !Array.isArray(value) ? value : undefined
}

/** Whether it is a whole number from 0 to 2^53 − 1. Any above that may have been rounded. */
export function isCount (value: unknown): value is number {
  return typeof value === 'number' && Number.isSafeInteger(value) && value >= 0
}

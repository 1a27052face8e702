// Prerendered, so Next.js lets shared caches keep it for a year.
export default function Release () {
  return <h1>{`Release ${process.env.RELEASE}`}</h1>
}

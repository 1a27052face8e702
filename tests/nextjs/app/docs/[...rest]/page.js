export default async function Docs ({ params }) {
  return <h1>{`The docs on ${(await params).rest.join(' and ')}`}</h1>
}

export default async function Post ({ params }) {
  return <h1>{`The post ${(await params).slug}`}</h1>
}

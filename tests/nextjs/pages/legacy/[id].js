export function getServerSideProps ({ params }) {
  return { props: params }
}

export default function Legacy ({ id }) {
  return <h1>{`The legacy page ${id}`}</h1>
}

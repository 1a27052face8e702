"""Posts by slug, in FastAPI with SQLAlchemy."""

from fastapi import FastAPI, HTTPException
from pydantic import BaseModel
from sqlalchemy import create_engine, select
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

engine = create_engine("postgresql+psycopg://")
app = FastAPI()


class Base(DeclarativeBase):
    pass


class Post(Base):
    __tablename__ = "posts"
    id: Mapped[int] = mapped_column(primary_key=True)
    slug: Mapped[str]


class Fields(BaseModel):
    slug: str


def find(session, slug):
    post = session.scalar(select(Post).where(Post.slug == slug))
    if post is None:
        raise HTTPException(404)
    return post


@app.post("/api/posts/")
def create(fields: Fields):
    with Session(engine) as session, session.begin():
        session.add(Post(slug=fields.slug))
    return fields


@app.patch("/api/posts/{slug}/")
def rename(slug: str, fields: Fields):
    with Session(engine) as session, session.begin():
        find(session, slug).slug = fields.slug
    return fields


@app.get("/api/posts/{slug}/")
def read(slug: str):
    with Session(engine) as session:
        return {"id": find(session, slug).id, "slug": slug}

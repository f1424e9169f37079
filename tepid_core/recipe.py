"""A recipe: everything that decides what model a training run makes."""

from pydantic import BaseModel


class Recipe(BaseModel):
    name: str

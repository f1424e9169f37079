"""Jobs, workers and tokens."""

from alembic import op
from sqlalchemy import JSON, BigInteger, Column, Double, Integer, Text

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "jobs",
        Column("number", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        *(Column(name, Text, nullable=False) for name in ("id", "owner", "task", "status")),
        *(Column(name, Text) for name in ("idempotency_key", "fingerprint", "worker")),
        *(Column(name, JSON, nullable=False) for name in ("options", "files")),
        Column("input_bytes", BigInteger, nullable=False),
        Column("attempts", Integer, nullable=False),
        Column("created_at", Double, nullable=False),
        *(Column(name, Double) for name in ("started_at", "finished_at")),
        Column("error_status", Integer),
        Column("downloads", JSON),
        *(Column(name, Text) for name in ("error_code", "error_message", "summary", "result")),
    )
    op.create_index("jobs_by_id", "jobs", ["id"], unique=True)
    op.create_index("jobs_by_key", "jobs", ["owner", "idempotency_key"], unique=True)
    op.create_index("jobs_by_owner", "jobs", ["owner", "number"])
    op.create_index("jobs_by_status", "jobs", ["status"])
    op.create_index("jobs_by_end", "jobs", ["finished_at"])
    op.create_table(
        "workers",
        Column("id", Text, primary_key=True),
        Column("device", Text, nullable=False),
        Column("seen_at", Double, nullable=False),
    )
    op.create_table(
        "tokens",
        Column("sha256", Text, primary_key=True),
        Column("owner", Text, nullable=False),
        Column("created_at", Double, nullable=False),
    )

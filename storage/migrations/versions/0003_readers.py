"""The console's users, their reviews and their ratings."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
TIME = sa.DateTime(timezone=True)

VIEWS = [
    """CREATE VIEW qa_reviews AS
       SELECT v.id AS review_id, v.created_at, r.series_id, s.accession_number, r.pipeline,
              r.revision, r.node_verdict, v.reader, v.verdict, v.comment
       FROM reviews v JOIN results r ON r.id = v.result_id JOIN series s ON s.id = r.series_id""",
    """CREATE VIEW qa_ratings AS
       SELECT r.result_id, r.series_id, r.accession_number, r.scanner,
              g.created_at, g.reader, g.score
       FROM ratings g JOIN qa_results r ON r.series_id = g.series_id AND r.pipeline = 'ctpa'
       WHERE g.score IS NOT NULL""",
]


def upgrade() -> None:
    op.create_table(
        "users",
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("role", sa.String(16), nullable=False),
        sa.Column("password_hash", sa.Text(), nullable=False),
    )
    op.create_table(
        "logins",
        sa.Column("sha256", sa.Text(), primary_key=True),
        sa.Column("user_name", sa.Text(), nullable=False),
        sa.Column("expires_at", TIME, nullable=False),
        sa.ForeignKeyConstraint(["user_name"], ["users.name"], name="fk_logins_user_name"),
    )
    op.create_table(
        "reviews",
        sa.Column("id", INTEGER, primary_key=True),
        sa.Column("result_id", INTEGER, nullable=False, index=True),
        sa.Column("reader", sa.Text(), nullable=False),
        sa.Column("verdict", sa.Text(), nullable=False),
        sa.Column("comment", sa.Text(), nullable=False),
        sa.Column("created_at", TIME, nullable=False, index=True),
        sa.ForeignKeyConstraint(["result_id"], ["results.id"], name="fk_reviews_result_id"),
    )
    op.create_table(
        "ratings",
        sa.Column("series_id", INTEGER, primary_key=True),
        sa.Column("reader", sa.Text(), primary_key=True),
        sa.Column("score", INTEGER, nullable=True),
        sa.Column("created_at", TIME, nullable=False, index=True),
        sa.ForeignKeyConstraint(["series_id"], ["series.id"], name="fk_ratings_series_id"),
    )
    for statement in VIEWS:
        op.execute(statement)

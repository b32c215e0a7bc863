"""The triggers that keep the trail append-only, and the views for QA staff."""

from alembic import op

revision = "0002"
down_revision = "0001"

GUARDS = {
    "sqlite": [
        f"""CREATE TRIGGER audit_events_no_{change} BEFORE {change} ON audit_events {when}
            BEGIN SELECT RAISE(ABORT, 'audit_events is append-only'); END"""
        for change, when in (
            ("update", ""),
            ("delete", ""),
            # REPLACE deletes a row without firing the trigger above.
            ("insert", "WHEN EXISTS (SELECT 1 FROM audit_events WHERE id = NEW.id)"),
        )
    ],
    "postgresql": [
        """CREATE FUNCTION refuse_audit_change() RETURNS trigger LANGUAGE plpgsql
           AS $$ BEGIN RAISE EXCEPTION 'audit_events is append-only'; END $$""",
        """CREATE TRIGGER audit_events_append_only BEFORE UPDATE OR DELETE OR TRUNCATE
           ON audit_events FOR EACH STATEMENT EXECUTE FUNCTION refuse_audit_change()""",
    ],
}

VIEWS = [
    """CREATE VIEW qa_results AS
       SELECT r.id AS result_id, r.series_id, r.created_at, s.first_image_at, s.last_image_at,
              s.patient_id, s.accession_number, s.study_instance_uid, s.series_instance_uid,
              s.series_description, s.protocol_name, s.scanner, s.caller, s.study_date,
              s.pull_id IS NOT NULL AS is_pulled,
              r.pipeline, r.revision, r.verdict, r.reason, r.findings,
              r.rule, r.software_version, r.pipeline_version, r.models,
              r.scanned_at, r.wait_s, r.node_verdict, r.overruled_by
       FROM results r JOIN series s ON s.id = r.series_id
       WHERE r.replaced_by_id IS NULL AND s.corrected_by_id IS NULL""",
    """CREATE VIEW qa_measurements AS
       SELECT r.result_id, r.created_at, r.scanned_at, r.accession_number, r.series_instance_uid,
              r.protocol_name, r.scanner, r.pipeline, r.verdict,
              m.name, m.label, m.value, m.unit, m.text, m.threshold, m.passed
       FROM measurements m JOIN qa_results r ON r.result_id = m.result_id""",
    """CREATE VIEW qa_deliveries AS
       SELECT r.id AS result_id, s.accession_number, s.series_instance_uid, r.pipeline, r.revision,
              o.kind, o.sop_instance_uid, d.destination, d.state, d.attempts,
              d.last_attempt_at, d.next_attempt_at, d.committed_at, d.detail
       FROM deliveries d
       JOIN result_objects o ON o.id = d.object_id
       JOIN results r ON r.id = o.result_id
       JOIN series s ON s.id = r.series_id""",
    """CREATE VIEW qa_series AS
       SELECT id AS series_id, first_image_at, last_image_at, patient_id, accession_number,
              study_instance_uid, series_instance_uid, series_description, protocol_name,
              scanner, caller, state, reason, pull_id IS NOT NULL AS is_pulled, has_images
       FROM series""",
]


def upgrade() -> None:
    for statement in GUARDS[op.get_context().dialect.name] + VIEWS:
        op.execute(statement)

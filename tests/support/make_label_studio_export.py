"""Fills a project of Label Studio with made-up marks, offline, and keeps its export as a fixture.

uv run --no-project --with label-studio python tests/support/make_label_studio_export.py
"""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import label_studio

OUT = Path(__file__).parents[1].resolve() / "fixtures" / "tools" / "label_studio.json"
FORM = """<View><Text name="text" value="$text"/>
<Choices name="mood" toName="text"><Choice value="good"/><Choice value="bad"/></Choices>
<TextArea name="note" toName="text"/></View>"""
TASKS = (  # A text, its ground truth, another account's label, and a prediction.
    ("I love it", "good", "good", "good"),
    ("It broke", "bad", "good", "bad"),
    ("Not bad", "good", None, "bad"),
    ("It came", None, "good", "good"),
)


def marked(label):
    mood = {
        "from_name": "mood",
        "to_name": "text",
        "type": "choices",
        "value": {"choices": [label]},
    }
    note = {"from_name": "note", "to_name": "text", "type": "textarea", "value": {"text": ["seen"]}}
    return [mood, note] if label else []


def export():
    from django.core.management import call_command
    from organizations.models import Organization
    from projects.models import Project
    from rest_framework.test import APIClient
    from tasks.models import Annotation, Prediction, Task
    from users.models import User

    call_command("migrate", verbosity=0)
    first, second = (User.objects.create(email=f"{name}@example.com") for name in ("one", "two"))
    first.active_organization = Organization.create_organization(created_by=first, title="test")
    first.save()
    project = Project.objects.create(
        title="moods", label_config=FORM, created_by=first, organization=first.active_organization
    )
    for text, truth, label, predicted in TASKS:
        of = {"task": Task.objects.create(project=project, data={"text": text}), "project": project}
        Prediction.objects.create(
            **of, result=marked(predicted)[:1], score=0.9, model_version="tiny-1"
        )
        Annotation.objects.create(
            **of, result=marked(label), completed_by=second, was_cancelled=not label
        )
        if truth:
            Annotation.objects.create(
                **of, result=marked(truth), completed_by=first, ground_truth=True
            )
    (client := APIClient()).force_authenticate(first)
    snapshots, whole = f"/api/projects/{project.id}/exports/", {"predictions": {"only_id": False}}
    made = client.post(snapshots, {"serialization_options": whole}, format="json").json()
    reply = client.get(f"{snapshots}{made['id']}/download?exportType=JSON")
    return b"".join(reply.streaming_content) if reply.streaming else reply.content


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        os.environ |= dict.fromkeys(("COLLECT_ANALYTICS", "LATEST_VERSION_CHECK"), "false")
        os.environ |= dict.fromkeys(("SENTRY_DSN", "FRONTEND_SENTRY_DSN"), "")
        os.environ |= {
            "LABEL_STUDIO_BASE_DATA_DIR": scratch,
            "DJANGO_SETTINGS_MODULE": "core.settings.label_studio",
        }
        sys.path.insert(0, label_studio.__path__[0])
        import django

        django.setup()
        OUT.write_bytes(export())

"""Tasks for `inspect eval`. Nothing here imports Mitten, so its entry point must."""

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash


def model():
    """Runs the sample's input as a command, and answers with what that printed."""

    def reply(messages, *_):
        last = messages[-1]
        if last.role == "user":
            output = ModelOutput.for_tool_call("mock", "bash", {"command": last.text})
        else:
            output = ModelOutput.from_content("mock", f"{last.error} {last.text}")
        output.usage = ModelUsage()  # or Inspect would fetch a tokenizer
        return output

    return get_model("mockllm/model", custom_outputs=reply)


def task_of(*samples):
    solver = [use_tools(bash()), generate()]
    return Task(
        samples, solver=solver, scorer=includes(), model=model(), sandbox="mitten"
    )


@task
def images(one: str, two: str, compose: str):
    return task_of(
        Sample(
            "cat /etc/image in/note made; touch /left",
            target="one-sent-set up",
            sandbox=("mitten", one),
            files={"in/note": "-sent"},
            setup="printf %s '-set up' >made",
        ),
        Sample("cat /etc/image; ls /left made || echo !", target="two!", sandbox=("mitten", two)),
        Sample(
            "echo $WORD $(cat /etc/image) $(ls)",
            target="hello two mine",
            sandbox=("docker", compose),
            metadata={"image": two},
            files={"mine": "a", "other:theirs": "b"},
        ),
        Sample(
            "git init -q --bare r && git init -q w && cd w && factor 6 &&"
            " git -c user.name=a -c user.email=a@example.com commit -q --allow-empty -m a"
            " && git push -q ../r HEAD:refs/heads/x && git -C ../r branch && ls -m ..",
            target="6: 2 3\n  x\nr, w\n",
        ),
    )  # fmt: skip


@task
def endless(image: str, marker: str):
    command = f"exec -a {marker[::-1]} bash -c 'sleep 1000; :'"
    return task_of(Sample(command, sandbox=("mitten", image)))

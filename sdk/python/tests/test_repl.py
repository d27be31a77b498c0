from mitten import Output, Result


def test_a_repl_streams_and_displays(session, workspace):
    code = """
import os, time
print('first')
while not os.path.exists('go'): time.sleep(0.01)
display({'text/html': '<b>x</b>'}, raw=True)
"""
    printed = ""
    for event in session.stream("repl:run", {"language": "python", "code": code}):
        if isinstance(event, Output):
            (workspace / "go").touch()
            printed += event.text
    assert isinstance(event, Result) and event.ok
    assert printed == event.output["stdout"] == "first\n"
    assert event.output["displays"] == [{"data": {"text/html": "<b>x</b>"}}]

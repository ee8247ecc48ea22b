"""What a runner sends its supervisor, while other threads send too."""

from tests.process.conftest import call, on


@on("fleet")  # Which has no storage for them to go to.
def test_large_values_arrive_whole_while_a_modules_thread_sets_variables(project):
    project.write("""
        import itertools, os, threading, time

        def refresh():
            for count in itertools.count():
                os.environ["REFRESHED"] = str(count % 2)
                time.sleep(0.0001)

        threading.Thread(target=refresh, daemon=True).start()

        def large():
            return "x" * 900_000
    """)

    values = project.values({name: call("large") for name in "abcde"})

    assert [it.count("x") for it in values] == [900_000] * 5

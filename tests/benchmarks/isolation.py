"""Run a job in a process of its own, which may crash or be stopped."""

import multiprocessing


def isolated(job, limit):
    """Yield what the generator ``job()`` yields, if each item comes within ``limit`` s.

    Raises TimeoutError or ChildProcessError. The child is a fork, so it has whatever
    this process has compiled.
    """
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def work():
        for item in job():
            sender.send(item)

    child = context.Process(target=work)
    child.start()
    sender.close()
    try:
        while receiver.poll(limit):
            yield receiver.recv()
        raise TimeoutError
    except EOFError:
        child.join()
        if child.exitcode:
            raise ChildProcessError(f"exit code {child.exitcode}") from None
    finally:
        child.kill()
        child.join()

"""Why a unit counts as alive, in words."""

from hangwatch.durations import format_duration
from hangwatch.explain import phrases
from hangwatch.explain.names import name
from hangwatch.judge.job.view import JobView
from hangwatch.judge.progress.activity import Activity
from hangwatch.judge.progress.meter import Sign

_DID = {
    Activity.HELD: "was allowed to be quiet, by a section, a debugger or a suspension",
    Activity.BEAT: "sent a heartbeat",
    Activity.NEXT_TEST: "went on to another test or phase",
    Activity.EXITED: "finished",
    Activity.COLLECTIVE: "completed a collective on its GPU",
    Activity.GPU: "moved data on its GPU",
    Activity.COUNTDOWN: "came nearer to the end of a loop",
    Activity.EXIT_TEST: "saw a change in what its loop waits for",
    Activity.TAKEN: "took a new item",
    Activity.RECEIVED: "received new data",
    Activity.NEW_STATE: "reached a new state",
    Activity.NEW_PLACE: "reached a new line",
    Activity.SIDESTEP: "left the lines of its loop",
    Activity.CHANGED_FILES: "changed another file",
    Activity.SOUGHT_FILES: "looked at another file",
    Activity.STREAMED: "moved on in a file or a stream",
    Activity.ANSWERED: "received a new answer",
    Activity.SENT: "sent something new",
    Activity.PRINTED: "printed a new line",
    Activity.LOGGED: "wrote a new line to a file",
    Activity.BULK: "moved bulk data",
    Activity.BULK_READ: "read bulk data",
    Activity.COMPUTE: "computed",
    Activity.BUSY: "computed",
    Activity.SOME_CPU: "computed in bursts",
    Activity.CHILDREN_COMPUTE: "ran children that computed",
    Activity.DRAINED: "had more of its output read",
    Activity.FILES: "worked on files",
    Activity.CHILDREN: "ran a child",
    Activity.WRITE: "wrote",
    Activity.READ: "read",
    Activity.NETWORK: "used the network",
    Activity.LIGHT_CPU: "used a little CPU",
    Activity.WOKEN: "was woken by an event",
    Activity.FIRST_LOOK: "ran before its state was first read",
    Activity.STARTED: "was first seen",
}


def sign_text(view: JobView, sign: Sign) -> str:
    who = name(view, sign.process) if sign.process else "the job"
    thread = None if sign.process and sign.process.is_private else sign.thread
    frame = thread.user_frame if thread else None
    where = phrases.place(frame.file, frame.line) if frame else ""
    ago = view.now - max(sign.at, 0)
    when = f"{format_duration(ago)} ago" if ago >= 1 else "just now"
    return (
        f"{who}{f', thread {thread.name!r}{where},' if thread else ''} {_DID[sign.activity]} {when}"
    )

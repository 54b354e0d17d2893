"""The effects of the standard library's calls."""

from hangwatch.libraries.rules import CallRule, Effect, Library, Precedence

_PLAIN = r"str|bytes|bytearray|int|float|complex|bool|list|tuple|dict|set|frozenset|range|slice|collections\.(?:deque|OrderedDict|defaultdict)"
_STREAMS = r"_io\.\w+"

LIBRARY = Library(
    precedence=Precedence.STANDARD_LIBRARY,
    calls=(
        CallRule(Effect.YIELDS, r"time\.sleep|posix\.sched_yield|select\.(?:select|e?poll\.poll)"),
        CallRule(Effect.YIELDS, r"sleep", r"asyncio/tasks"),
        CallRule(Effect.YIELDS, r"wait|join", r"threading"),
        CallRule(Effect.CLOCK, r"time\.\w+|datetime\.(?:datetime|date)\.(?:now|utcnow|today)|posix\.times"),
        CallRule(Effect.CLOCK, r"time", r"asyncio/base_events"),
        CallRule(Effect.RANDOM, r"(?:_random\.)?Random\.\w+|posix\.(?:urandom|getrandom)"),
        CallRule(Effect.RANDOM, r"\w+", r"random|secrets|uuid|tempfile"),
        CallRule(Effect.PRINTS, r"builtins\.print|_io\.TextIOWrapper\.write|_io\.\w+\.flush|_warnings\.warn"),
        CallRule(Effect.PRINTS, r"debug|info|warning|warn|error|exception|critical|log", r"logging/__init__"),
        CallRule(Effect.PRINTS, r"print_exc", r"traceback"),
        CallRule(Effect.TAKES, rf"_queue\.SimpleQueue\.get\w*|(?:_socket\.)?socket\.recv\w*|posix\.read|{_STREAMS}\.read\w*"),
        CallRule(Effect.TAKES, r"get|get_nowait", r"queue|asyncio/queues|multiprocess(?:ing)?/queues"),
        CallRule(Effect.TAKES, r"recv\w*|read\w*", r"multiprocess(?:ing)?/connection|asyncio/streams"),
        CallRule(Effect.ASKS, r"posix\.(?:l?stat|access|listdir|waitpid)|fcntl\.(?:flock|lockf)|_queue\.SimpleQueue\.(?:empty|qsize)|_thread\.lock\.locked|_multiprocessing\.SemLock\.\w+"),
        CallRule(Effect.ASKS, r"l?exists|is_?(?:file|dir)|getsize|getmtime|stat", r"genericpath|posixpath|pathlib(?:/\w+)?"),
        CallRule(Effect.ASKS, r"poll|is_alive|exitcode|empty|full|qsize|is_set", r"subprocess|multiprocess(?:ing)?/(?:process|connection|queues|synchronize)"),
        CallRule(Effect.ASKS, r"is_alive", r"threading"),
        CallRule(Effect.PURE, rf"(?:{_PLAIN})\.\w+|type:(?:{_PLAIN}|enumerate|zip|itertools\.\w+|reversed|type|object|[A-Z]\w*(?:Error|Exception)|_queue\.Empty)|_thread\.(?:lock|RLock)\.\w+"),
        CallRule(Effect.PURE, r"builtins\.(?:abs|all|any|bin|callable|chr|divmod|format|getattr|hasattr|hash|hex|id|isinstance|issubclass|len|max|min|ord|pow|repr|round|sorted|sum)"),
        CallRule(Effect.PURE, r"(?:c?math|_operator|_heapq|_bisect|re\.Pattern|re\.Match)\.\w+|datetime\.\w+\.\w+|type:(?:datetime\.\w+|decimal\.Decimal)"),
        CallRule(Effect.PURE, r"_hashlib\.openssl_\w+|binascii\.\w+|unicodedata\.\w+|_struct\.(?:un)?pack"),
        CallRule(Effect.PURE, r"loads|dumps|(?:full)?match|search|subn?|split|findall|escape|compile", r"json/__init__|re(?:/__init__)?"),
        CallRule(Effect.PURE, r"join|basename|dirname|split\w*|normpath", r"posixpath"),
    ),
)  # fmt: skip

"""The tables of 64-bit integers through which Python, the driver and the kernels talk."""

from collections.abc import Sequence

WORD = 8

# A schedule is its stages, and then a zero. A stage is this header, and then its calls.
STAGE_WORDS, STAGE_START, STAGE_STOP, STAGE_BLOCK, STAGE_SPAN, STAGE_TASKS, STAGE_HEADER = range(7)
# A call is this header, four words for each buffer, and then its sizes, last to first.
CALL_WORDS, CALL_CODE, CALL_STEPS, CALL_FIRST_ERROR, CALL_HEADER = range(5)
BUFFER_SLOT, BUFFER_OFFSET, BUFFER_PER_UNIT, BUFFER_PER_TASK, BUFFER_WORDS = range(5)

# A job is one call of the driver: this header, and then a mover for each slot that changes between updates.
(
    JOB_UPDATES,
    JOB_STARTS,  # The address of each batch's first row, or zero if all start at row 0.
    JOB_LAST_FULL_START,  # Batches that start later are short.
    JOB_SCHEDULE,
    JOB_SHORT_SCHEDULE,
    JOB_SLOTS,
    JOB_BOARD,
    JOB_HEALTH,  # The position of the health among the outputs.
    JOB_MOVERS,
    JOB_COPIES,  # The address of the copies to make before the first update, or zero.
    JOB_ERROR,  # The number of a failed check, UNHEALTHY, or zero.
    JOB_FINISHED,  # It goes up by one with each healthy update, from job to job.
    JOB_HEADER,
) = range(13)
UNHEALTHY = -1
MOVER_SLOT, MOVER_BASE, MOVER_PER_ROW, MOVER_PER_UPDATE, MOVER_WORDS = range(5)
# Copies are these records, and then a zero.
COPY_SOURCE, COPY_TARGET, COPY_BYTES, COPY_WORDS = range(4)
# A table of pointers is this header, and then the address of each word that it sets.
POINTER_SPANS, POINTER_COUNT, POINTER_HEADER = range(3)
POINTER_SUFFIX = "_point"  # Of the name of the function that sets them.
# Spans are these records, and then a zero. Each is the memory of an array, whose address is in the word at SPAN_SLOT.
SPAN_SLOT, SPAN_BYTES, SPAN_WORDS = range(3)

# The board has a seat for each task, each on cache lines of its own.
SEAT_STATE, SEAT_STAGE, SEAT_SLOTS, SEAT_ERROR = range(4)
SEAT_WORDS = 16
IDLE, OFFERED, TAKEN = range(3)

# The C functions of a sampler get the addresses of two pools. Each is this header, and an entry for each workspace.
DENSITY_POOL, VALUES_POOL = range(2)
POOL_DRIVER, POOL_SIZE = range(2)
ENTRY_THREAD, ENTRY_JOB, ENTRY_POINT, ENTRY_VALUES, ENTRY_DENSITY = range(5)
ENTRY_STATE = 16  # On a cache line of its own, as other threads read the rest.
POOL_HEADER, ENTRY_WORDS = 16, 32
DIVERGENCE, FAILURE = 1, -1  # What they return, if not zero. The sampler goes on after the first.


def call_record(
    code: int, steps: int, first_error: int, sizes: Sequence[int], buffers: Sequence[Sequence[int]]
) -> list[int]:
    rest = [code, steps, first_error, *(word for buffer in buffers for word in buffer), *reversed(sizes)]
    return [1 + len(rest), *rest]


def stage_record(units: int, block: int, span: int, calls: Sequence[Sequence[int]]) -> list[int]:
    rest = [0, units, block, span, -(-units // span), *(word for call in calls for word in call)]
    return [1 + len(rest), *rest]

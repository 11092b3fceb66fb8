"""The function that each thread of a launch runs: it claims tasks and calls their kernels."""

from tvm import tirx

from tvmkern.core.emit import Expr
from tvmkern.core.isa import Isa
from tvmkern.schedules.gnn.emit import Emitter
from tvmkern.schedules.gnn.kernel import address_glue

# A launch, as int64. Its threads advance the two counters.
TABLE, SLOTS, NEXT_TASK, END_TASK, WORKERS, SCRATCH_BYTES = range(6)
LAUNCH_SIZE = 8
# A task is (first job, end of jobs, part, parts, blocks, block size): blocks part, part + parts,
# ... each go through all of its jobs in turn.
TASK_SIZE = 6
# A job is (its length, kernel, cuts, operands...). In block b it has rows cuts[b] to cuts[b + 1].
# In place of an address, cuts may be -n: then n rows are cut at multiples of the block size.
JOB_HEADER = 3

# TIR has neither atomics nor calls through a pointer.
_GLUE = """
define i64 @fetch_and_add(i64 %address, i64 %amount) alwaysinline {
  %counter = inttoptr i64 %address to ptr
  %before = atomicrmw add ptr %counter, i64 %amount monotonic
  ret i64 %before
}
define i32 @call_kernel(i64 %address, i64 %a, i64 %b, i64 %c, i64 %d, i64 %e, i64 %f) {
  %kernel = inttoptr i64 %address to ptr
  %status = call i32 %kernel(i64 %a, i64 %b, i64 %c, i64 %d, i64 %e, i64 %f)
  ret i32 %status
}
"""


def lower(isa: Isa) -> tirx.PrimFunc:
    """`int32 work(launch)`. Positions in a launch or a task count int64 from the table's start."""
    e = Emitter("work", "launch")
    (address,) = e.params
    launch = e.memory(address, "int64")
    table = e.memory(launch[TABLE], "int64")

    def advance(counter: int, amount: int) -> Expr:
        step = tirx.const(amount, "int64")
        return e.let(tirx.call_extern("int64", "fetch_and_add", address + 8 * counter, step))

    scratch = e.let(advance(WORKERS, 1) * launch[SCRATCH_BYTES])
    task = e.register(advance(NEXT_TASK, TASK_SIZE))
    with e.loop_while(task.live < launch[END_TASK]):
        fields = (table[task.get() + i] for i in range(TASK_SIZE))
        first_job, end_job, part, parts, blocks, size = fields
        block = e.register(part)
        with e.loop_while(block.live < blocks):
            at = e.register(first_job)
            with e.loop_while(at.live < end_job):
                job = table + at.get()
                first = e.register(block.get() * size)
                last = e.register(tirx.min(first.get() + size, -job[2]))
                with e.when(job[2] > 0):
                    cuts = e.memory(job[2], "int32") + block.get()
                    first.set(cuts[0])
                    last.set(cuts[1])
                with e.when(first.get() < last.get()):
                    operands, rows = launch[TABLE] + 8 * (at.get() + JOB_HEADER), (first, last)
                    arguments = (job[1], operands, launch[SLOTS], *(r.get() for r in rows))
                    arguments += (part, scratch)
                    e.add(tirx.Evaluate(tirx.call_extern("int32", "call_kernel", *arguments)))
                at.add(job[0])
            block.add(parts)
        task.set(advance(NEXT_TASK, TASK_SIZE))
    return e.linked(isa, _GLUE + address_glue("work", 1))

"""Threads that take the parts of a task without the GIL, and stay awake briefly for the next.

Waking a thread, or handing it the GIL, takes as long as a short step of a contraction.
"""

cimport cython
from libc.stdint cimport uint8_t
from libc.stdlib cimport getenv
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec
from posix.unistd cimport usleep

from fiberfuse.kernels.ranges cimport keep_flags, lower_flags, raised_flags
from fiberfuse.kernels.signals cimport answer_signals, pending_exception
from fiberfuse.kernels.tasks cimport GO_ON, RAISED, STOP, Outcome, Task


cdef extern from "<pthread.h>" nogil:
    """
    #include <sched.h>
    #define load(place) __atomic_load_n(place, __ATOMIC_SEQ_CST)
    #define store(place, value) __atomic_store_n(place, value, __ATOMIC_SEQ_CST)
    #define fetch_add(place, value) __atomic_fetch_add(place, value, __ATOMIC_SEQ_CST)
    #define fetch_or(place, value) __atomic_fetch_or(place, value, __ATOMIC_SEQ_CST)
    #define replace(place, old, new) __sync_bool_compare_and_swap(place, old, new)
    """
    ctypedef struct pthread_mutex_t:
        pass
    ctypedef struct pthread_cond_t:
        pass
    int pthread_mutex_init(pthread_mutex_t*, void*)
    int pthread_mutex_lock(pthread_mutex_t*)
    int pthread_mutex_unlock(pthread_mutex_t*)
    int pthread_cond_init(pthread_cond_t*, void*)
    int pthread_cond_wait(pthread_cond_t*, pthread_mutex_t*)
    int pthread_cond_broadcast(pthread_cond_t*)
    int sched_yield()
    long load(long* place)
    void store(long* place, long value)
    long fetch_add(long* place, long value)
    long fetch_or(long* place, long value)
    bint replace(long* place, long old, long new)

cdef enum:
    MOST_MEMBERS = 1024

cdef double AWAKE_SECONDS = 4e-4

cdef struct Job:
    Task* task
    long parts, members
    long* next_parts  # in the range of each member
    volatile uint8_t* cancelled
    long flags  # of overflow and underflow, from every member


def threads_asked_for():
    """The first number of OMP_NUM_THREADS, or 0. `os.environ` would be felt in a small call."""
    cdef const char* text = getenv("OMP_NUM_THREADS")
    first = b"" if text == NULL else (<bytes>text).partition(b",")[0].strip()
    return int(first) if first.isdigit() else 0


cdef inline double now() noexcept nogil:
    cdef timespec time
    clock_gettime(CLOCK_MONOTONIC, &time)
    return time.tv_sec + 1e-9 * time.tv_nsec


cdef inline long first_part(Job* job, long member) noexcept nogil:
    return job.parts * member // job.members


cdef long take_part(Job* job, int member) noexcept nogil:
    """From the member's own range, whose data its caches hold from the last run; then others'."""
    cdef long step, owner, part, end
    for step in range(job.members):
        owner = (member + step) % job.members
        end = first_part(job, owner + 1)
        if load(job.next_parts + owner) < end:
            part = fetch_add(job.next_parts + owner, 1)
            if part < end:
                return part
    return -1


cdef Outcome run_next_part(Job* job, int member) noexcept nogil:
    cdef long part = take_part(job, member)
    if part < 0 or job.cancelled[0]:
        return STOP
    lower_flags()
    cdef Outcome outcome = job.task.run(job.task, member, part)
    fetch_or(&job.flags, raised_flags())
    if outcome != GO_ON:
        job.cancelled[0] = 1
    return outcome


@cython.final
cdef class Crew:
    """Helps with one task at a time. A caller that finds it busy does its task alone."""

    cdef Job* job
    cdef long seats  # that are free in the job; whoever takes one is that member
    cdef long working  # helpers that hold a seat, or are about to try for one
    cdef bint busy
    cdef pthread_mutex_t lock
    cdef pthread_cond_t opened

    def __cinit__(self):
        pthread_mutex_init(&self.lock, NULL)
        pthread_cond_init(&self.opened, NULL)

    def serve(self):
        """Make this thread a helper, for good."""
        cdef long seat
        with nogil:
            while True:
                self.await_seats()
                fetch_add(&self.working, 1)
                seat = load(&self.seats)
                if seat and replace(&self.seats, seat, seat - 1):
                    while run_next_part(self.job, seat) == GO_ON:
                        pass
                fetch_add(&self.working, -1)

    cdef void await_seats(self) noexcept nogil:
        cdef double bedtime = now() + AWAKE_SECONDS
        while not load(&self.seats):
            sched_yield()
            if now() > bedtime:
                pthread_mutex_lock(&self.lock)
                while not load(&self.seats):
                    pthread_cond_wait(&self.opened, &self.lock)
                pthread_mutex_unlock(&self.lock)

    cdef void open_seats(self, Job* job, int count) noexcept nogil:
        self.job = job
        store(&self.seats, count)
        pthread_mutex_lock(&self.lock)
        pthread_cond_broadcast(&self.opened)
        pthread_mutex_unlock(&self.lock)

    cdef int await_helpers(self) except -1 nogil:
        cdef double bedtime = now() + AWAKE_SECONDS
        store(&self.seats, 0)
        while load(&self.working):
            if now() < bedtime:
                sched_yield()
                continue
            usleep(20)
            if not self.job.cancelled[0]:
                answer_signals()
        return 0

    def run(self, size_t task, long parts, int members, bytearray cancelled not None):
        """Run each part of the task at that address once. The caller is member 0.

        When a part fails or a signal's handler raises, the first byte of `cancelled` is set and
        no further part starts. No part is running when this returns or raises.
        """
        cdef long[MOST_MEMBERS] next_parts
        cdef bint helped = members > 1 and not self.busy
        cdef Job job = Job(<Task*>task, parts, 1, &next_parts[0], <uint8_t*><char*>cancelled, 0)
        cdef Outcome outcome = GO_ON
        cdef int member
        if helped:
            job.members = min(members, MOST_MEMBERS)
        for member in range(job.members):
            next_parts[member] = first_part(&job, member)
        self.busy |= helped
        try:
            with nogil:
                if helped:
                    self.open_seats(&job, job.members - 1)
                while outcome == GO_ON:
                    answer_signals()
                    outcome = run_next_part(&job, 0)
                if helped and outcome != RAISED:
                    self.await_helpers()
            keep_flags(job.flags)
            if outcome == RAISED:
                pending_exception()
        except BaseException:
            job.cancelled[0] = 1
            if helped:
                with nogil:
                    self.await_helpers()
            raise
        finally:
            if helped:
                self.busy = False


cdef Outcome call_function(Task* task, int member, long part) noexcept with gil:
    cdef Calls calls = <Calls>task.owner
    try:
        calls.function(member, part)
    except BaseException as error:
        calls.errors.append(error)
        return STOP
    return GO_ON


@cython.final
cdef class Calls:
    """A task that calls `function(member, part)`, which should release the GIL."""

    cdef Task task
    cdef object function
    cdef list errors

    def __init__(self, function):
        self.task = Task(call_function, <void*>self)
        self.function = function
        self.errors = []

    @property
    def address(self):
        return <size_t>&self.task

    def check(self):
        """Raise what a part raised, and Ctrl-C before all else."""
        errors, self.errors = self.errors, []
        if errors:
            raise min(errors, key=is_ordinary)


def is_ordinary(error):
    return isinstance(error, Exception)

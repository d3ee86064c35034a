"""Small trace files for the tests of the readers and of `hire workload`."""

from random import Random

from hire.sim.traces.log import read_log

BATCH_HEADER = "task_name,instance_num,job_name,task_type,status,start_time,end_time,plan_cpu,plan_mem"


def task(name="M1", job="j", start=10, end=20, instances=2, cpu=50, mem=0.5):
    return f"{name},{instances},{job},1,Terminated,{start},{end},{cpu},{mem}"


def container(name, time, status="started", app="app", cpu=400, mem=1.5):
    return f"{name},m_1,{time},{app},{status},{cpu},{cpu},{mem}"


def swf_job(number=1, submit=0, run=60, cores=4, asked=-1, memory=-1, status=1, application=-1):
    return (
        f"{number} {submit} -1 {run} {cores} -1 {memory} {asked} -1 -1 {status} 1 1 {application} -1 -1 -1 -1"
    )


def write(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return path


def read_lines(directory, lines, **options):
    return read_log([write(directory / "trace", lines)], **options)


def office_log(path, weeks=6, extra=()):
    """Jobs come by day from Monday to Friday, in bursts of three. The wider ones run longer."""
    random, lines = Random(0), ["; UnixStartTime: 345600", "; MaxProcs: 64"]
    days = [day for day in range(7 * weeks) if day % 7 < 5]
    for start in sorted(
        86_400 * day + random.randrange(9 * 3600, 17 * 3600) for day in days for _ in range(20)
    ):
        for delay in (0, random.randrange(1, 9), random.randrange(9, 20)):
            cores = random.choice([1, 1, 4, 32])
            run = round(random.lognormvariate(4, 1) * cores**0.5) + 1
            lines.append(swf_job(len(lines), start + delay, run, cores, application=1 + (cores == 32)))
    return write(path, [*lines, *extra])

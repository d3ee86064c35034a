"""A user's service whose server task crashes on one key."""

from hire.services.cache.driver import NetCache
from hire.services.cache.server import CacheStore


class CrashingStore(CacheStore):
    def handle(self, packet, source):
        if packet.key.startswith(b"poison"):
            raise ArithmeticError("it choked")
        super().handle(packet, source)


class Crashing(NetCache):
    program = server_program = "crashing_service:CrashingStore"

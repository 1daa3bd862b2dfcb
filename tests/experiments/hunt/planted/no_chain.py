from os_ken.base.app_manager import OSKenApp
from planting import plant

plant("nothing_waits_for_the_copy")


class Planted(OSKenApp):
    pass

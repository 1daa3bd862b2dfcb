from os_ken.base.app_manager import OSKenApp
from planting import plant

plant("a_restart_of_the_origin_is_overlooked")


class Planted(OSKenApp):
    pass

<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>

  <parent>
    <groupId>filetide</groupId>
    <artifactId>filetide-spark-parent</artifactId>
    <version>0.1.0</version>
  </parent>
  <artifactId>filetide-spark_2.12</artifactId>
  <description>For Spark 3.5</description>

  <properties>
    <scala.version>2.12.18</scala.version>
    <java.release>8</java.release>
  </properties>

  <dependencies>
    <dependency>
      <groupId>org.apache.spark</groupId>
      <artifactId>spark-sql_2.12</artifactId>
      <version>3.5.10</version>
      <scope>provided</scope>
    </dependency>
  </dependencies>

  <build>
    <plugins>
      <plugin>
        <groupId>net.alchim31.maven</groupId>
        <artifactId>scala-maven-plugin</artifactId>
      </plugin>
    </plugins>
  </build>
</project>
